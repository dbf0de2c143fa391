// Locks on memory that other processes may map too, for what no atomic instruction covers. They are
// common to one user's processes in one IPC namespace, and a holder that dies releases its own.
#pragma once

#include <pthread.h>

#include "base/non_movable.h"

namespace weft {

class HostLock : NonMovable {
public:
    // Finds or makes the locks, unless this process has. Says why on stderr if it cannot.
    static bool try_prepare() noexcept;

    // Once that has succeeded. Any address at which the same byte is mapped gives the same lock.
    explicit HostLock(const void* address);
    ~HostLock() { pthread_mutex_unlock(&mutex_); }

private:
    pthread_mutex_t& mutex_;
};

} // namespace weft
