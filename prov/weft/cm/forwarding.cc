#include "cm/forwarding.h"

namespace weft {

void Forwarding::add(Key key, ConnectionManager& manager, ProgressLock& lock)
{
    const std::lock_guard guard{mutex_};
    managers_[key] = {&manager, &lock};
    added_.signal();
}

void Forwarding::remove(Key key, const ConnectionManager& manager)
{
    const std::lock_guard guard{mutex_};
    if (const auto found = managers_.find(key);
        found != managers_.end() && found->second.first == &manager)
        managers_.erase(found);
}

bool Forwarding::forward(Key key, const std::function<IncomingConnection()>& take)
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

} // namespace weft
