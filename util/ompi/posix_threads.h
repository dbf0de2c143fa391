// The names that the inline functions of Open MPI 5 expect from its component for POSIX threads.
#pragma once

#include <pthread.h>
#include <sched.h>

using opal_thread_internal_mutex_t = pthread_mutex_t;
using opal_thread_internal_cond_t = pthread_cond_t;

// No mutex that a header makes is recursive.
#define opal_thread_internal_mutex_init(mutex, is_recursive) pthread_mutex_init(mutex, nullptr)
#define opal_thread_internal_mutex_lock pthread_mutex_lock
#define opal_thread_internal_mutex_trylock pthread_mutex_trylock
#define opal_thread_internal_mutex_unlock pthread_mutex_unlock
#define opal_thread_internal_mutex_destroy pthread_mutex_destroy
#define opal_thread_internal_cond_init(condition) pthread_cond_init(condition, nullptr)
#define opal_thread_internal_cond_signal pthread_cond_signal
#define opal_thread_internal_cond_destroy pthread_cond_destroy

extern "C" {
static inline void opal_thread_yield()
{
    sched_yield();
}
}
