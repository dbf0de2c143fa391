#include "api/forwarding.h"

#include "api/station.h"

namespace weft {

void Forwarding::add(Key key, Station& station)
{
    const std::lock_guard lock{mutex_};
    stations_[key] = &station;
    bell_.ring();
}

void Forwarding::remove(Key key, const Station& station)
{
    const std::lock_guard lock{mutex_};
    if (const auto found = stations_.find(key);
        found != stations_.end() && found->second == &station)
        stations_.erase(found);
}

bool Forwarding::forward(Key key, const std::function<Call()>& take, const std::stop_token& stop)
{
    const std::lock_guard lock{mutex_};
    const auto found = stations_.find(key);
    if (found == stations_.end())
        return false;
    const ProgressLock::Guest guest{found->second->lock(), stop};
    found->second->let_in(take());
    return true;
}

} // namespace weft
