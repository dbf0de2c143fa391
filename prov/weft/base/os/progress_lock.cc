#include "base/os/progress_lock.h"

#include <linux/membarrier.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <thread>

#include "base/os/fork_handler.h"
#include "base/os/no_cancel.h"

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

constinit std::mutex uniting;
const ForkHandler fresh_in_children{[] { new (&uniting) std::mutex; }};

} // namespace

ProgressLock::ProgressLock(Callers callers) : callers_(callers)
{
    closed_for_good_ = !membarrier(MEMBARRIER_CMD_REGISTER_PRIVATE_EXPEDITED);
    closed_.store(closed_for_good_);
}

void ProgressLock::unite(std::shared_ptr<ProgressLock> one, std::shared_ptr<ProgressLock> other)
{
    const std::lock_guard one_at_a_time{uniting};
    for (std::shared_ptr<ProgressLock>* lock : {&one, &other}) {
        while ((*lock)->successor_)
            *lock = (*lock)->successor_;
    }
    if (one == other)
        return;
    other->admit_any_thread();
    const Guest guest{*one};
    one->closed_for_good_ = true;
    one->successor_ = other;
}

void ProgressLock::admit_any_thread()
{
    if (callers_ == Callers::concurrent)
        return;
    const Guest guest{*this};
    if (!successor_)
        closed_for_good_ = true;
}

ProgressLock& ProgressLock::lock_mutex(Instant deadline)
{
    if (!mutex_.try_lock()) {
        waiting_.fetch_add(1, std::memory_order_relaxed);
        bool is_locked = true;
        if (deadline == never)
            mutex_.lock();
        else // The system clock, because TSan does not follow waits on the steady one.
            is_locked =
                mutex_.try_lock_until(std::chrono::system_clock::now() + (deadline - Clock::now()));
        waiting_.fetch_sub(1, std::memory_order_relaxed);
        if (!is_locked)
            throw GaveUp{};
    }
    ProgressLock* successor = successor_.get();
    if (!successor)
        return *this;
    mutex_.unlock();
    return successor->lock_mutex(deadline);
}

bool ProgressLock::try_lock_closed_mutex()
{
    if (!closed_.load(std::memory_order_relaxed) || !mutex_.try_lock())
        return false;
    if (closed_for_good_ && !successor_)
        return true;
    mutex_.unlock();
    return false;
}

ProgressLock& ProgressLock::enter_slowly()
{
    ProgressLock& holder = lock_mutex(never);
    if (holder.callers_ == Callers::concurrent && !holder.closed_for_good_) {
        const void* favourite = holder.favourite_.load(std::memory_order_relaxed);
        if (!favourite)
            holder.favourite_.store(__builtin_thread_pointer(), std::memory_order_relaxed);
        else if (favourite != __builtin_thread_pointer())
            holder.closed_for_good_ = holder.close_fast_path(never);
    }
    return holder;
}

bool ProgressLock::close_fast_path(Instant deadline)
{
    const NoCancel no_cancel;
    closed_.store(true);
    const bool has_barrier = membarrier(MEMBARRIER_CMD_PRIVATE_EXPEDITED);
    if (!has_barrier) {
        // A seccomp filter installed since. No store stays in a store buffer for this long.
        std::this_thread::sleep_for(10ms);
    }
    for (unsigned spins = 0; inside_.load(std::memory_order_acquire); ++spins) {
        if (spins < 2000)
            continue;
        if (Clock::now() > deadline)
            return false;
        // The application may have been preempted for this very thread.
        std::this_thread::sleep_for(10us);
    }
    closed_for_good_ = !has_barrier;
    return true;
}

ProgressLock::Guest::Guest(ProgressLock& lock, std::optional<Duration> patience)
    : lock_(lock.lock_mutex(patience ? Clock::now() + *patience : never))
{
    if (!lock_.closed_for_good_ &&
        !lock_.close_fast_path(patience ? Clock::now() + *patience : never)) {
        lock_.closed_.store(false);
        lock_.mutex_.unlock();
        throw GaveUp{};
    }
}

ProgressLock::Guest::~Guest()
{
    lock_.closed_.store(lock_.closed_for_good_, std::memory_order_release);
    lock_.mutex_.unlock();
}

} // namespace weft
