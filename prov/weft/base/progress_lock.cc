#include "base/progress_lock.h"

#include <linux/membarrier.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <thread>

#include "base/no_cancel.h"

namespace weft {
namespace {

using namespace std::chrono_literals;

bool membarrier([[maybe_unused]] int command)
{
#ifdef __SANITIZE_THREAD__
    return false; // TSan cannot see the order that it gives.
#else
    return syscall(SYS_membarrier, command, 0, 0) == 0;
#endif
}

} // namespace

ProgressLock::ProgressLock(Callers callers) : callers_(callers)
{
    closed_for_good_ = !membarrier(MEMBARRIER_CMD_REGISTER_PRIVATE_EXPEDITED);
    closed_.store(closed_for_good_);
}

void ProgressLock::lock_mutex()
{
    if (mutex_.try_lock())
        return;
    waiting_.fetch_add(1, std::memory_order_relaxed);
    mutex_.lock();
    waiting_.fetch_sub(1, std::memory_order_relaxed);
}

bool ProgressLock::enter_slowly()
{
    lock_mutex();
    if (callers_ == Callers::concurrent && !closed_for_good_) {
        const void* favourite = favourite_.load(std::memory_order_relaxed);
        if (!favourite) {
            favourite_.store(__builtin_thread_pointer(), std::memory_order_relaxed);
        } else if (favourite != __builtin_thread_pointer()) {
            close_fast_path();
            closed_for_good_ = true;
        }
    }
    return true;
}

void ProgressLock::close_fast_path()
{
    const NoCancel no_cancel;
    closed_.store(true);
    if (!membarrier(MEMBARRIER_CMD_PRIVATE_EXPEDITED)) {
        // A seccomp filter installed since. No store stays in a store buffer for this long.
        std::this_thread::sleep_for(10ms);
        closed_for_good_ = true;
    }
    // The application may have been preempted for this very thread, so do not spin for long.
    for (unsigned spins = 0; inside_.load(std::memory_order_acquire); ++spins) {
        if (spins > 2000)
            std::this_thread::sleep_for(10us);
    }
}

ProgressLock::Guest::Guest(ProgressLock& lock) : lock_(lock)
{
    lock_.lock_mutex();
    if (!lock_.closed_for_good_)
        lock_.close_fast_path();
}

ProgressLock::Guest::~Guest()
{
    lock_.closed_.store(lock_.closed_for_good_, std::memory_order_release);
    lock_.mutex_.unlock();
}

} // namespace weft
