// A few sockets that are in use are "hot": they are read directly, and kept out of the epoll set,
// which would cost a system call for each message and a callback for each packet.
//
// The data path makes raw system calls: glibc's wrappers are cancellation points, and cost more.
#include "link/tcp/link.h"

#include <linux/sockios.h>
#include <linux/tcp.h>
#include <sys/ioctl.h>

#include "link/ip_socket.h"

namespace weft::tcp {
namespace {

using namespace std::chrono_literals;

// A header and its payload, sent one after the other, are not yet a burst.
constexpr unsigned unbatched_sends = 2;
constexpr Duration burst_gap = 3us;
// A batch holds about eight messages, within these bounds.
constexpr std::size_t messages_per_batch = 8;
constexpr std::size_t smallest_batch = 32_KiB;
constexpr std::size_t largest_batch = 512_KiB;
constexpr Duration cold_interval = 4us;
// While some connections are in use, and the others have long had nothing.
constexpr Duration quiet_interval = 16us;
constexpr unsigned looks_until_quiet = 64;
constexpr std::size_t most_hot = 3;
constexpr unsigned polls_to_cool = 4096;
constexpr std::size_t staging_size = 64_KiB;
// Behind a long body comes a header and, as likely as not, another long body.
constexpr std::size_t lookahead = 512;
// In the kernel, apart from what is in flight. More would hold up short messages, and would have
// left the caches by the time that it is sent. Under BBR, 512 KiB costs a third of the bandwidth.
constexpr int most_unsent = 128_KiB;
constexpr unsigned reads_per_turn = 8;
constexpr unsigned turns_to_drain = 256;

long transfer(long single_call, long vector_call, int socket, std::span<const iovec> pieces,
              int flags)
{
    if (pieces.size() == 1)
        return syscall(single_call, socket, pieces[0].iov_base, pieces[0].iov_len, flags, 0L, 0L);
    msghdr message{};
    message.msg_iov = const_cast<iovec*>(pieces.data());
    message.msg_iovlen = pieces.size();
    return syscall(vector_call, socket, &message, flags);
}

void tune_for_loopback(int socket)
{
    // Nothing congests, and a pacing algorithm such as BBR costs a quarter of the bandwidth. Reno
    // is always built in and allowed.
    constexpr std::string_view reno = "reno";
    setsockopt(socket, IPPROTO_TCP, TCP_CONGESTION, reno.data(), reno.size());
    // No distance has to be filled, and what is queued should stay in the caches.
    set_option(socket, SOL_SOCKET, SO_SNDBUF, 512_KiB);
}

bool is_transient(int error)
{
    return error == EAGAIN || error == EINTR || error == ENOBUFS || error == ENOMEM;
}

class SocketSet;

class Socket final : public Connection {
public:
    Socket(SocketSet& link, ConnectParams& params);
    ~Socket() override;

    // An error is left for reading to find, after whatever the peer sent before it.
    Written write(Outbox& outbox, bool is_awaited) override;
    bool should_batch(std::size_t size, std::size_t unsent, bool has_fi_more) override;
    bool await_room() override;
    void drain() override;
    void answer_goodbye(Bytes ack) override;
    bool is_delivered() const override;
    StreamPosition transmitted(const Outbox& outbox) const override;
    void finish(std::size_t tail) override;
    Keepalive* keepalive() override { return &keepalive_; }
    bool has_bad_buffer() const override { return error_ == EFAULT; }

private:
    friend SocketSet;

    std::size_t send(std::span<const iovec> pieces);
    // Returns whether anything came.
    bool receive();
    void watch_for_room(bool watches);
    std::size_t queued(unsigned long request) const;

    Fd fd_;
    SocketSet& link_;
    bool is_hot_ = false;
    std::optional<std::size_t> tail_; // once it is finished
    unsigned idle_polls_ = 0;
    unsigned burst_length_ = 0;
    std::uint64_t burst_poll_ = 0;
    Instant last_write_;
    bool has_batched_ = false; // more than one send of this burst
    bool awaits_room_ = false;
    int error_ = 0;
    Keepalive keepalive_;
};

class SocketSet final : public Link {
public:
    SocketSet(const LinkType& type, const LinkContext& context);

    std::unique_ptr<Connection> connect(ConnectParams params) override
    {
        return std::make_unique<Socket>(*this, params);
    }

    // With `shares_time`, quiet peers are asked less often.
    bool poll(bool shares_time) override;
    // While this is on, no socket is hot.
    void set_may_block(bool may_block) override;
    void park_quiet() override;
    int fd() const override { return cold_.fd(); }

private:
    friend Socket;

    bool cold_are_due(bool shares_time);
    void warm(Socket& socket);
    void cool(Socket& socket);
    void try_cool(Socket& socket);

    bool may_block_ = false;
    std::vector<Socket*> hot_;
    std::uint64_t polls_ = 0;
    Instant cold_polled_at_;
    unsigned looks_in_vain_ = 0; // at the cold ones, in a row
    Poller<Socket> cold_;
    std::unique_ptr<std::byte[]> staging_;
};

Socket::Socket(SocketSet& link, ConnectParams& params)
    : Connection(link, params.peer, FarEnd::of(params.socket.get()).is_within_host),
      fd_(std::move(params.socket)), link_(link),
      keepalive_(fd_.get(), params.user.settings.timeout)
{
    set_option(fd_.get(), IPPROTO_TCP, TCP_NODELAY, 1);
    set_option(fd_.get(), IPPROTO_TCP, TCP_NOTSENT_LOWAT, most_unsent);
    if (params.user.settings.dscp != 0)
        mark_packets(fd_.get(), params.user.settings.dscp);
    if (is_local())
        tune_for_loopback(fd_.get());
    link_.cold_.watch(fd_.get(), EPOLLIN, *this);
}

Socket::~Socket()
{
    if (is_hot_)
        std::erase(link_.hot_, this);
    else
        link_.cold_.forget(fd_.get());
}

Socket::Written Socket::write(Outbox& outbox, bool)
{
    std::array<iovec, 64> storage;
    const BufferView bytes = gather(outbox, storage);
    const std::size_t sent = send(bytes.pieces);
    link_.sink().counters_of(peer())[Counter::writes] += sent > 0 ? 1 : 0;
    return {bytes.size, sent};
}

std::size_t Socket::send(std::span<const iovec> pieces)
{
    if (error_ != 0)
        return 0;
    const long size = transfer(SYS_sendto, SYS_sendmsg, fd_.get(), pieces, MSG_NOSIGNAL);
    if (size < 0 && !is_transient(errno)) {
        error_ = errno;
        // Even after a fault that is not the connection's, such as EFAULT, reading must end.
        shutdown(fd_.get(), SHUT_RDWR);
    }
    if (awaits_room_ && size > 0)
        watch_for_room(false);
    if (burst_length_ >= unbatched_sends) {
        // The burst goes on only if the next send follows at once.
        burst_length_ = unbatched_sends;
        last_write_ = Clock::now();
    }
    return size < 0 ? 0 : static_cast<std::size_t>(size);
}

bool Socket::receive()
{
    Sink& sink = link_.sink();
    for (unsigned reads = 0; reads < reads_per_turn; ++reads) {
        std::array<iovec, iov_limit + 1> into;
        const BufferView destination = sink.destination(peer(), std::span{into}.first<iov_limit>());
        const bool expects_long =
            destination.size > staging_size / 4 ||
            (reads == 0 && sink.latest_body_size(peer()) > 3 * staging_size / 4);
        const std::size_t staged = expects_long ? lookahead : staging_size;
        into[destination.pieces.size()] = {link_.staging_.get(), staged};

        const long result = transfer(SYS_recvfrom, SYS_recvmsg, fd_.get(),
                                     {into.data(), destination.pieces.size() + 1}, 0);
        if (result < 0 && is_transient(errno))
            return reads > 0;
        if (result <= 0) {
            error_ = error_ == 0 && result < 0 ? errno : error_;
            sink.on_disconnected(peer(), error_ != 0 ? describe_errno(error_)
                                                     : "its connection was closed");
            return reads > 0;
        }
        const auto size = static_cast<std::size_t>(result);
        if (destination.size > 0)
            sink.on_placed(peer(), std::min(size, destination.size));
        if (size > destination.size)
            sink.on_bytes(peer(), {link_.staging_.get(), size - destination.size});
        if (size < destination.size + staged)
            break;
    }
    return true;
}

// Closing then drops what is still queued, and resets the connection.
void Socket::drain()
{
    for (unsigned turn = 0; turn < turns_to_drain && receive(); ++turn) {
    }
    const linger at_once{.l_onoff = 1, .l_linger = 0};
    setsockopt(fd_.get(), SOL_SOCKET, SO_LINGER, &at_once, sizeof at_once);
}

void Socket::answer_goodbye(Bytes ack)
{
    const iovec piece{const_cast<std::byte*>(ack.data()), ack.size()};
    if (!ack.empty())
        send({&piece, 1});
}

bool Socket::await_room()
{
    if (!is_hot_ && !awaits_room_)
        watch_for_room(true);
    return true;
}

void Socket::watch_for_room(bool watches)
{
    link_.cold_.change(fd_.get(), watches ? EPOLLIN | EPOLLOUT : EPOLLIN, *this);
    awaits_room_ = watches;
}

// A burst is a run of sends that follow each other closely with no poll between them. One that
// comes after another is recognized a send sooner.
bool Socket::should_batch(std::size_t size, std::size_t unsent, bool has_fi_more)
{
    if (std::exchange(burst_poll_, link_.polls_) != link_.polls_)
        burst_length_ = std::exchange(has_batched_, false) ? unbatched_sends - 1 : 0;
    burst_length_ = std::min(burst_length_ + 1, unbatched_sends + 2);
    if (unsent >= std::clamp(messages_per_batch * std::min(size, largest_batch), smallest_batch,
                             largest_batch))
        return false;
    has_batched_ |= burst_length_ > unbatched_sends + 1;
    if (has_fi_more || burst_length_ > unbatched_sends + 1)
        return true;
    if (burst_length_ <= unbatched_sends)
        return false;
    if (Clock::now() - last_write_ < burst_gap)
        return true;
    burst_length_ = unbatched_sends;
    return false;
}

void Socket::finish(std::size_t tail)
{
    if (!tail_ && shutdown(fd_.get(), SHUT_WR) == 0)
        tail_ = tail;
}

std::size_t Socket::queued(unsigned long request) const
{
    int size = 0;
    return ioctl(fd_.get(), request, &size) == 0 ? size : SIZE_MAX;
}

bool Socket::is_delivered() const
{
    if (!tail_)
        return queued(SIOCOUTQ) == 0;
    constexpr std::size_t fin = 1; // It takes a sequence number, and its ACK is always delayed.
    const std::size_t unawaited = fin + (queued(SIOCOUTQNSD) == 0 ? *tail_ : 0);
    return queued(SIOCOUTQ) <= unawaited;
}

StreamPosition Socket::transmitted(const Outbox& outbox) const
{
    if (error_ != 0)
        return 0;
    // An emulator such as qemu-user does not tell what is unsent, only what is unacknowledged.
    const std::size_t unsent = queued(SIOCOUTQNSD);
    return outbox.sent() - std::min(unsent != SIZE_MAX ? unsent : queued(SIOCOUTQ), outbox.sent());
}

SocketSet::SocketSet(const LinkType& type, const LinkContext& context)
    : Link(type, context), staging_(std::make_unique_for_overwrite<std::byte[]>(staging_size))
{
    hot_.reserve(most_hot);
}

bool SocketSet::poll(bool shares_time)
{
    ++polls_;
    bool has_received = false;
    for (std::size_t i = hot_.size(); i-- > 0;) {
        Socket& socket = *hot_[i];
        if (socket.receive()) {
            socket.idle_polls_ = 0;
            has_received = true;
        } else if (++socket.idle_polls_ == polls_to_cool) {
            try_cool(socket);
        }
    }
    if (hot_.size() < connection_count() && cold_are_due(shares_time)) {
        for (Socket* socket : cold_.ready()) {
            has_received |= socket->receive();
            warm(*socket);
            looks_in_vain_ = 0;
        }
    }
    return has_received;
}

void SocketSet::set_may_block(bool may_block)
{
    while (may_block && !hot_.empty())
        cool(*hot_.back());
    may_block_ = may_block;
}

void SocketSet::park_quiet()
{
    for (std::size_t i = hot_.size(); i-- > 0;) {
        if (std::exchange(hot_[i]->idle_polls_, polls_to_cool / 2) >= polls_to_cool / 2)
            try_cool(*hot_[i]);
    }
}

bool SocketSet::cold_are_due(bool shares_time)
{
    if (hot_.empty() && !shares_time)
        return true;
    const Instant now = Clock::now();
    const bool are_quiet = !hot_.empty() && looks_in_vain_ == looks_until_quiet;
    if (now - cold_polled_at_ < (are_quiet ? quiet_interval : cold_interval))
        return false;
    looks_in_vain_ = std::min(looks_in_vain_ + 1, looks_until_quiet);
    cold_polled_at_ = now;
    return true;
}

void SocketSet::warm(Socket& socket)
{
    if (hot_.size() == most_hot || may_block_)
        return;
    cold_.forget(socket.fd_.get());
    socket.is_hot_ = true;
    socket.awaits_room_ = false;
    socket.idle_polls_ = 0;
    hot_.push_back(&socket);
}

void SocketSet::cool(Socket& socket)
{
    cold_.watch(socket.fd_.get(), EPOLLIN, socket);
    socket.is_hot_ = false;
    std::erase(hot_, &socket);
}

void SocketSet::try_cool(Socket& socket)
{
    try {
        cool(socket);
    } catch (const Error&) {
        socket.idle_polls_ = 0; // It works just as well hot.
    }
}

} // namespace

constinit const LinkType link_type{
    .name = "tcp",
    .reach = "any host",
    .socket = SocketKind::tcp,
    .uses_socket = true,
    .traits = {.is_lossless = false,
               .copy_max = 17_KiB,
               .eager_max = 256_KiB, // Twice this slows hpcc's FFT by a third.
               .chunk_size = 1_MiB,
               .head_max = 256_KiB,
               .late_copy_max = 128_KiB,
               .copies_in_kernel = true},
    .open = [](const LinkContext& context, const Settings&) -> std::unique_ptr<Link> {
        return std::make_unique<SocketSet>(link_type, context);
    }};

} // namespace weft::tcp
