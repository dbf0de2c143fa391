#include "worker/bindings.h"

namespace weft {

PolledQueue::PolledQueue(std::shared_ptr<ProgressLock> lock, fi_wait_obj wait,
                         std::function<void()> on_other_callers)
    : wait_(wait), locks_{std::move(lock)}, lock_(locks_.back().get()),
      on_other_callers_(std::move(on_other_callers))
{
    completions_.on_ready = [this] { wait_.waker()->wake(); };
}

void PolledQueue::share_lock(const std::shared_ptr<ProgressLock>& other)
{
    const std::shared_ptr<ProgressLock> old = lock();
    if (old == other)
        return;
    const bool may_be_read_now = is_in_use() || old->callers() == Callers::concurrent;
    const bool has_other_callers = old->callers() != other->callers();
    if (may_be_read_now)
        ProgressLock::unite(old, other);
    if (may_be_read_now && has_other_callers)
        return;
    locks_.push_back(other);
    lock_.store(other.get(), std::memory_order_release);
    if (has_other_callers)
        on_other_callers_();
}

void PolledQueue::attach(PollSet& set)
{
    poll_sets_.add(set);
    review_poll_sets();
    wait_.waker()->wake(); // A sleeper has more to watch.
}

void PolledQueue::detach(PollSet& set)
{
    if (poll_sets_.remove(set))
        set.forget(wait_.waker());
    review_poll_sets();
}

void PolledQueue::review_poll_sets()
{
    const bool is_short = poll_sets().size() == 1 && poll_sets()[0]->receive_queue == &completions_;
    sole_set_ = is_short ? poll_sets()[0] : nullptr;
}

void PolledCounter::attach(PollSet& set)
{
    poll_sets_.add(set);
    wait_.waker()->wake(); // A sleeper has more to watch.
}

void PolledCounter::detach(PollSet& set)
{
    if (poll_sets_.remove(set)) {
        const ProgressLock::Guest guest{*set.lock()};
        set.forget(wait_.waker());
    }
}

} // namespace weft
