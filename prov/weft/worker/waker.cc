#include "worker/waker.h"

#include <poll.h>

#include <utility>

namespace weft {

void Waker::open()
{
    if (sources_)
        return;
    Poller<Waker> sources;
    sources.watch(bell_.emplace().fd(), EPOLLIN, *this);
    sources_ = std::move(sources);
}

int Waker::fd()
{
    const std::lock_guard lock{mutex_};
    open();
    return sources_->fd();
}

void Waker::watch(int source)
{
    const std::lock_guard lock{mutex_};
    open();
    sources_->forget(source);
    sources_->watch(source, EPOLLIN, *this);
}

void Waker::forget(int source)
{
    const std::lock_guard lock{mutex_};
    if (sources_)
        sources_->forget(source);
}

Waker::Generation Waker::arm()
{
    const std::lock_guard lock{mutex_};
    open();
    // A leader may not have heard it yet.
    if (!has_leader_ && std::exchange(has_rung_, false))
        bell_->clear();
    is_armed_ = true;
    return Generation{wakes_};
}

void Waker::sleep(Generation generation, InterruptibleWait& wait)
{
    std::unique_lock lock{mutex_};
    if (generation != Generation{wakes_})
        return;
    if (has_leader_)
        return follow(lock, wait);
    has_leader_ = true;
    pollfd watched{sources_->fd(), POLLIN, 0};
    lock.unlock();
    wait.sleep({&watched, 1});
    lock.lock();
    has_leader_ = false;
    for (const EventFd& follower : followers_)
        follower.signal();
}

void Waker::follow(std::unique_lock<std::mutex>& lock, InterruptibleWait& wait)
{
    if (spare_bells_.empty())
        spare_bells_.emplace_back();
    const auto bell = spare_bells_.begin();
    followers_.splice(followers_.end(), spare_bells_, bell);
    pollfd watched{bell->fd(), POLLIN, 0};
    lock.unlock();
    wait.sleep({&watched, 1});
    lock.lock();
    bell->clear();
    spare_bells_.splice(spare_bells_.end(), followers_, bell);
}

void Waker::wake() noexcept
{
    if (!is_armed_ || !is_armed_.exchange(false))
        return;
    is_lent_ = false;
    const std::lock_guard lock{mutex_};
    ++wakes_;
    if (!std::exchange(has_rung_, true))
        bell_->signal();
}

} // namespace weft
