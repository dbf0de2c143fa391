// What the workers of one domain have in common: its locks, regions, triggered operations and
// progress thread.
#pragma once

#include "base/guarded_set.h"
#include "worker/progress_thread.h"
#include "worker/triggers.h"

namespace weft {

class ProgressDomain {
public:
    ProgressDomain(fi_threading threading, bool has_automatic_progress);

    bool has_automatic_progress() const { return has_automatic_progress_; }

    // Each is the domain's own under FI_THREAD_DOMAIN, and otherwise a new one.
    std::shared_ptr<ProgressLock> lock_for_new_queue() const;
    std::shared_ptr<ProgressLock> lock_for_any_thread() const;
    bool has_one_lock() const { return lock_ != nullptr; }
    // Held while workers and queues are joined or parted. Ranks above the sets below, and above
    // progress locks.
    std::mutex& bind_mutex() { return bind_mutex_; }

    // Needs the bind mutex. The progress thread runs for as long as the domain has any.
    std::shared_ptr<PollSet> open_poll_set(std::shared_ptr<ProgressLock> lock,
                                           const Settings& settings, bool is_automatic);
    GuardedSet<PollSet>& poll_sets() { return poll_sets_; }
    GuardedSet<DataPath>& data_paths() { return data_paths_; }
    RegionTable& regions() { return regions_; }
    Triggers& triggers() { return triggers_; }

    // Under automatic progress, a thread that finds nothing to do may be waiting for an endpoint
    // that it has polled before, and that the progress thread therefore leaves alone. So it polls
    // the other sets in turn, and hands them over before it sleeps. `turn` counts its idle polls.
    // Neither may be called under a progress lock.
    bool has_siblings() const { return has_siblings_.load(std::memory_order_relaxed); }
    void poll_a_sibling(std::atomic<unsigned>& turn);
    void hand_siblings_over(std::atomic<unsigned>& turn);

private:
    class WatchedSet;

    bool run_in_passing(PollSet& set, auto work);
    void after_visit(const Caller& caller);

    bool has_automatic_progress_;
    std::atomic<bool> has_siblings_{false};
    fi_threading threading_;
    std::shared_ptr<ProgressLock> lock_;
    std::mutex bind_mutex_;
    std::weak_ptr<ProgressThread> thread_;
    GuardedSet<PollSet> poll_sets_;
    GuardedSet<DataPath> data_paths_;
    RegionTable regions_;
    Triggers triggers_;
    std::atomic<Instant> next_listing_{};
};

} // namespace weft
