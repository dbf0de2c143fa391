// Where the connections go that come to a port which several workers share.
#pragma once

#include <mutex>
#include <unordered_map>

#include "base/os/event_fd.h"
#include "base/os/progress_lock.h"
#include "cm/connection_manager.h"

namespace weft {

// Safe for any thread, but not under a progress lock. A key is a context's number or, at a passive
// endpoint, a peer's id.
class Forwarding {
public:
    using Key = std::uint64_t;

    void add(Key key, ConnectionManager& manager, ProgressLock& lock)
    {
        const std::lock_guard guard{mutex_};
        managers_[key] = {&manager, &lock};
        added_.signal();
    }
    // Afterwards no connection is on its way to that manager.
    void remove(Key key, const ConnectionManager& manager)
    {
        const std::lock_guard guard{mutex_};
        if (const auto found = managers_.find(key);
            found != managers_.end() && found->second.first == &manager)
            managers_.erase(found);
    }

    // Calls `take` only if there is a manager for the key, and returns whether there is.
    bool forward(Key key, const std::function<IncomingConnection()>& take)
    {
        // A lock that is held for so long may never be released, and its holder may be joining this
        // thread. The peer will connect again.
        constexpr std::chrono::seconds patience{1};
        const std::lock_guard guard{mutex_};
        const auto found = managers_.find(key);
        if (found == managers_.end())
            return false;
        const ProgressLock::Guest guest{*found->second.second, patience};
        found->second.first->take_over(take());
        return true;
    }

    // Signalled at each add(), for the connections that wait.
    const EventFd& added() const { return added_; }

private:
    std::mutex mutex_;
    std::unordered_map<Key, std::pair<ConnectionManager*, ProgressLock*>> managers_;
    EventFd added_;
};

} // namespace weft
