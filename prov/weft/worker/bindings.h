// A completion queue and a counter as workers see them: reading either drives some poll sets.
#pragma once

#include "base/guarded_set.h"
#include "worker/poll_set.h"
#include "worker/wait_object.h"

namespace weft {

// Its calls need the domain's bind mutex.
class PolledQueue {
public:
    Completions& completions() { return completions_; }
    const std::shared_ptr<ProgressLock>& lock() const { return locks_.back(); }
    std::span<PollSet* const> poll_sets() const { return poll_sets_.items(); }
    bool is_in_use() const { return !poll_sets().empty(); }
    // It keeps every lock that it has had, so a queue that outlives its endpoints should keep one.
    bool has_changed_lock() const { return locks_.size() > 1; }
    // From now on, readers exclude whoever holds that lock.
    void share_lock(const std::shared_ptr<ProgressLock>& other)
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

    // These need the lock too. The last is for when a set's receive_queue has changed.
    void reserve() { poll_sets_.reserve(); }
    void attach(PollSet& set)
    {
        poll_sets_.add(set);
        review_poll_sets();
        wait_.waker()->wake(); // A sleeper has more to watch.
    }
    void detach(PollSet& set)
    {
        if (poll_sets_.remove(set))
            set.forget(wait_.waker());
        review_poll_sets();
    }
    void review_poll_sets()
    {
        const bool is_short =
            poll_sets().size() == 1 && poll_sets()[0]->receive_queue == &completions_;
        sole_set_ = is_short ? poll_sets()[0] : nullptr;
    }

protected:
    // `on_other_callers` is told when the new lock has other Callers than the last.
    PolledQueue(std::shared_ptr<ProgressLock> lock, fi_wait_obj wait,
                std::function<void()> on_other_callers)
        : wait_(wait), locks_{std::move(lock)}, lock_(locks_.back().get()),
          on_other_callers_(std::move(on_other_callers))
    {
        completions_.on_ready = [this] { wait_.waker()->wake(); };
    }

    // For readers. Pairs with the release in share_lock().
    ProgressLock& own_lock() const { return *lock_.load(std::memory_order_acquire); }

    PollSet* sole_set_ = nullptr; // if there is one, and it has a short path to this queue
    Completions completions_;
    WaitObject wait_;

private:
    std::vector<std::shared_ptr<ProgressLock>> locks_; // A reader may still be at an earlier one.
    std::atomic<ProgressLock*> lock_;
    CountedSet<PollSet> poll_sets_;
    std::function<void()> on_other_callers_;
};

// Its calls take the locks that they need.
class PolledCounter {
public:
    void reserve() { poll_sets_.reserve(); }
    void attach(PollSet& set)
    {
        poll_sets_.add(set);
        wait_.waker()->wake(); // A sleeper has more to watch.
    }
    void detach(PollSet& set)
    {
        if (poll_sets_.remove(set)) {
            const ProgressLock::Guest guest{*set.lock()};
            set.forget(wait_.waker());
        }
    }

protected:
    explicit PolledCounter(fi_wait_obj wait) : wait_(wait) {}

    WaitObject wait_;
    GuardedSet<PollSet> poll_sets_;
};

// Where one user of a worker wants to hear of its operations.
struct Bindings {
    PolledQueue* transmit = nullptr;
    PolledQueue* receive = nullptr;
    std::vector<PolledCounter*> counters{}; // whose readers drive the worker
    CounterSet counter_set{};
};

} // namespace weft
