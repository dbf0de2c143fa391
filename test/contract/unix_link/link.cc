// The least that a link can be: it carries the streams on the local socket of the handshake. It
// knows only link/link.h, and this file takes the place of link/registry.cc in a plugin of its own.
#include "link/link.h"

#include <sys/syscall.h>

#include "link/self/link.h"
#include "link/shm/link.h"
#include "link/tcp/link.h"
#include "link/udp/link.h"
#include "link/verbs/link.h"

namespace weft {
namespace {

class UnixConnection final : public Connection {
public:
    UnixConnection(Link& link, Poller<UnixConnection>& poller, ConnectParams& params)
        : Connection(link, params.peer, true), poller_(poller), socket_(std::move(params.socket))
    {
        poller_.watch(socket_.get(), EPOLLIN, *this);
    }
    ~UnixConnection() override { poller_.forget(socket_.get()); }

    Written write(Outbox& outbox, bool) override
    {
        std::array<iovec, 64> storage;
        const BufferView bytes = gather(outbox, storage);
        msghdr message{};
        message.msg_iov = storage.data();
        message.msg_iovlen = bytes.pieces.size();
        const long sent = syscall(SYS_sendmsg, socket_.get(), &message, MSG_NOSIGNAL);
        if (sent > 0 && std::exchange(awaits_room_, false))
            poller_.change(socket_.get(), EPOLLIN, *this);
        return {bytes.size, sent > 0 ? static_cast<std::size_t>(sent) : 0};
    }

    bool await_room() override
    {
        poller_.change(socket_.get(), EPOLLIN | EPOLLOUT, *this);
        return awaits_room_ = true;
    }

    bool receive(MutableBytes buffer)
    {
        const long size = syscall(SYS_read, socket_.get(), buffer.data(), buffer.size());
        if (size > 0)
            link().sink().on_bytes(peer(), buffer.first(size));
        else if (size == 0 || errno != EAGAIN)
            link().sink().on_disconnected(peer(), "it hung up without a goodbye");
        return size > 0;
    }

private:
    Poller<UnixConnection>& poller_;
    Fd socket_;
    bool awaits_room_ = false;
};

class UnixLink final : public Link {
public:
    using Link::Link;

    std::unique_ptr<Connection> connect(ConnectParams params) override
    {
        return std::make_unique<UnixConnection>(*this, poller_, params);
    }

    bool poll(bool) override
    {
        bool has_received = false;
        for (UnixConnection* connection : poller_.ready())
            has_received |= connection->receive(buffer_);
        return has_received;
    }

    int fd() const override { return poller_.fd(); }

private:
    Poller<UnixConnection> poller_;
    std::vector<std::byte> buffer_ = std::vector<std::byte>(256_KiB);
};

constinit const LinkType unix_link{
    .name = "unix",
    .reach = "this host",
    .socket = SocketKind::local,
    .uses_socket = true,
    .traits = {.is_lossless = true, .copy_max = 2_KiB, .eager_max = 64_KiB, .chunk_size = 1_MiB},
    .open = [](const LinkContext& context, const Settings&) -> std::unique_ptr<Link> {
        return std::make_unique<UnixLink>(unix_link, context);
    }};

} // namespace

std::span<const LinkType* const> link_types()
{
    static constexpr std::array types{&self::link_type,  &shm::link_type, &tcp::link_type,
                                      &verbs::link_type, &udp::link_type, &unix_link};
    return types;
}

} // namespace weft
