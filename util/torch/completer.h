// Completes the operations that no caller is sure to wait for, and so runs the callbacks of their
// futures, one at a time and in the order of their ends. A callback may wait for another future, so
// a second thread stands by, and takes over from one that blocks. Idle threads end.
#pragma once

#include "clock.h"

#include <condition_variable>
#include <list>
#include <memory>

namespace weft::pytorch {

class Operation;

class Completer : public std::enable_shared_from_this<Completer> {
public:
    // Whether the caller is the callback of a future, in any group.
    static bool is_calling();

    void adopt(const std::shared_ptr<Operation>& operation);
    // Copies back the results of all that have ended.
    void finish_staging();
    void await_idleness();

private:
    using List = std::list<std::shared_ptr<Operation>>;
    using Lock = std::unique_lock<std::mutex>;

    bool is_idle() const { return pending_.empty() && ended_.empty() && running_.empty(); }
    void keep_a_thread_free();
    void run();
    void complete_next(Lock& lock);
    void enforce_timeouts(Lock& lock);

    // Taken under the library's lock. So it is not held in the library, or while the GIL is taken.
    std::mutex mutex_;
    std::condition_variable has_ended_;
    std::condition_variable has_completed_;
    List pending_;
    List ended_;
    List running_;
    unsigned free_threads_ = 0;
    Instant next_turn_{}; // when a callback may start although the latest has not returned
    Instant next_check_{};
};

} // namespace weft::pytorch
