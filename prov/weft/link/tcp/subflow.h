// One TCP socket of a connection.
//
// The data path makes raw system calls: glibc's wrappers are cancellation points, and cost more.
#pragma once

#include <sys/socket.h>

#include "link/link.h"
#include "link/tcp/socket_quota.h"
#include "wire/stripe_writer.h"

namespace weft::tcp {

class Subflow : public Outlet, NonMovable {
public:
    // Neither is set if nothing has arrived.
    struct Received {
        std::size_t size = 0;
        bool has_ended = false;
    };

    enum class Health { good, stalled, closing, reset };

    // Where its events go.
    struct Watcher {
        Poller<Connection>& poller;
        Connection& connection;
    };

    Subflow(Fd socket, std::uint8_t dscp);

    int fd() const { return fd_.get(); }
    // The first that it has met, or 0.
    int error() const { return error_; }
    // Why it has ended, for people.
    std::string cause() const;

    std::size_t send(std::span<const iovec> pieces) final
    {
        if (error_ != 0)
            return 0;
        const long size = transfer(SYS_sendto, SYS_sendmsg, pieces, MSG_NOSIGNAL);
        if (size < 0 && !is_transient(errno))
            fail(errno);
        return size < 0 ? 0 : static_cast<std::size_t>(size);
    }
    Received receive(std::span<const iovec> pieces, int flags = 0)
    {
        const long size = transfer(SYS_recvfrom, SYS_recvmsg, pieces, flags);
        if (size > 0 || (size < 0 && is_transient(errno)))
            return {size > 0 ? static_cast<std::size_t>(size) : 0};
        error_ = error_ == 0 && size < 0 ? errno : error_;
        return {.has_ended = true};
    }
    // Reading then ends, after what has arrived.
    void fail(int error);
    // Closing then drops what is still queued, and resets the connection.
    void reset_at_close() const;

    // These two are SIZE_MAX if the kernel does not tell.
    std::size_t unsent() const final;
    std::size_t unacknowledged() const final;
    // It is stalled if its kernel has twice asked the other in vain.
    Health health() const;

    // With no events it leaves the poller, as it must before it is destroyed.
    void watch(const Watcher& watcher, std::uint32_t events);
    void unwatch(const Watcher& watcher) noexcept;

private:
    static bool is_transient(int error)
    {
        return error == EAGAIN || error == EINTR || error == ENOBUFS || error == ENOMEM;
    }
    long transfer(long single_call, long vector_call, std::span<const iovec> pieces,
                  int flags) const
    {
        if (pieces.size() == 1)
            return syscall(single_call, fd(), pieces[0].iov_base, pieces[0].iov_len, flags, 0L, 0L);
        msghdr message{};
        message.msg_iov = const_cast<iovec*>(pieces.data());
        message.msg_iovlen = pieces.size();
        return syscall(vector_call, fd(), &message, flags);
    }

    Fd fd_;
    int error_ = 0;
    std::uint32_t events_ = 0;
};

// A socket beside a connection's first.
class ExtraSubflow final : public Subflow {
public:
    ExtraSubflow(Fd socket, const LinkUser& user, const Watcher& watcher);
    ~ExtraSubflow() { unwatch(watcher_); }

    void watch(std::uint32_t events) { Subflow::watch(watcher_, events); }

private:
    Watcher watcher_;
    SocketQuota quota_;
};

} // namespace weft::tcp
