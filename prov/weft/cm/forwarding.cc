#include "cm/forwarding.h"

#include "worker/worker.h"

namespace weft {

void Forwarding::add(Key key, Worker& worker)
{
    const std::lock_guard lock{mutex_};
    workers_[key] = &worker;
    bell_.signal();
}

void Forwarding::remove(Key key, const Worker& worker)
{
    const std::lock_guard lock{mutex_};
    if (const auto found = workers_.find(key); found != workers_.end() && found->second == &worker)
        workers_.erase(found);
}

bool Forwarding::forward(Key key, const std::function<IncomingConnection()>& take,
                         const std::stop_token& stop)
{
    const std::lock_guard lock{mutex_};
    const auto found = workers_.find(key);
    if (found == workers_.end())
        return false;
    const ProgressLock::Guest guest{found->second->lock(), stop};
    found->second->let_in(take());
    return true;
}

} // namespace weft
