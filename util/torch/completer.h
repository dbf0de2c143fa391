// Completes the operations that no caller is sure to wait for. Its thread runs only while there are
// some, sleeps until one has ended, and so runs the callbacks of futures in the order of their
// ends.
#pragma once

#include <condition_variable>
#include <list>
#include <memory>
#include <vector>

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

    void run();
    void complete_next(Lock& lock);
    void enforce_timeouts(Lock& lock);

    // Taken under the library's lock. So it is not held in the library, or while the GIL is taken.
    std::mutex mutex_;
    std::condition_variable changed_;
    List pending_;
    List ended_;
    bool has_thread_ = false;
};

} // namespace weft::pytorch
