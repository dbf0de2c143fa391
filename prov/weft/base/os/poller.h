// An epoll set that is asked, and waited on only through its descriptor.
#pragma once

#include <sys/epoll.h>
#include <sys/syscall.h>

#include <array>
#include <span>

#include "base/error.h"
#include "base/os/fd.h"

namespace weft {

// Each watched descriptor belongs to a `T`.
template <class T>
class Poller {
public:
    Poller()
        : epoll_(Fd::opened_to("create an epoll set", [] { return epoll_create1(EPOLL_CLOEXEC); }))
    {}

    // Readable while any watched descriptor is ready.
    int fd() const { return epoll_.get(); }

    void watch(int fd, std::uint32_t events, T& owner)
    {
        control(EPOLL_CTL_ADD, fd, events, owner);
    }
    void change(int fd, std::uint32_t events, T& owner)
    {
        control(EPOLL_CTL_MOD, fd, events, owner);
    }

    // Closing is not enough: a child that has yet to exec may hold the socket open.
    void forget(int fd) noexcept { epoll_ctl(epoll_.get(), EPOLL_CTL_DEL, fd, nullptr); }

    // Valid until the next call.
    std::span<T* const> ready(std::size_t most = batch)
    {
        std::array<epoll_event, batch> events;
        const long count =
            syscall(SYS_epoll_pwait, epoll_.get(), events.data(), most, 0, nullptr, 0);
        const std::size_t size = count > 0 ? static_cast<std::size_t>(count) : 0;
        for (std::size_t i = 0; i < size; ++i)
            ready_[i] = static_cast<T*>(events[i].data.ptr);
        return std::span{ready_}.first(size);
    }

private:
    static constexpr std::size_t batch = 32;

    void control(int operation, int fd, std::uint32_t events, T& owner)
    {
        epoll_event event{.events = events, .data = {.ptr = &owner}};
        checked(epoll_ctl(epoll_.get(), operation, fd, &event), "watch a socket");
    }

    Fd epoll_;
    std::array<T*, batch> ready_{};
};

} // namespace weft
