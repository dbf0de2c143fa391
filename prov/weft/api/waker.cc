#include "api/waker.h"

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

Waker::Ticket Waker::arm()
{
    const std::lock_guard lock{mutex_};
    open();
    // A leader may not have heard it yet.
    if (!has_leader_ && std::exchange(has_rung_, false))
        bell_->silence();
    is_armed_ = true;
    return Ticket{wakes_};
}

void Waker::sleep(Ticket ticket, Instant deadline)
{
    std::unique_lock lock{mutex_};
    if (ticket != Ticket{wakes_})
        return;
    if (has_leader_) {
        leader_woke_.wait_until(lock, deadline);
        return;
    }
    has_leader_ = true;
    pollfd watched{sources_->fd(), POLLIN, 0};
    lock.unlock();
    const timespec timeout = time_until(deadline);
    ppoll(&watched, 1, deadline == never ? nullptr : &timeout, nullptr);
    lock.lock();
    has_leader_ = false;
    leader_woke_.notify_all();
}

void Waker::wake() noexcept
{
    if (!is_armed_ || !is_armed_.exchange(false))
        return;
    is_lent_ = false;
    const std::lock_guard lock{mutex_};
    ++wakes_;
    if (!std::exchange(has_rung_, true))
        bell_->ring();
}

} // namespace weft
