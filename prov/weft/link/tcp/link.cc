// The data path makes raw system calls: glibc's wrappers are cancellation points, and cost more.
#include "link/tcp/link.h"

#include <linux/sockios.h>
#include <linux/tcp.h>
#include <sys/ioctl.h>

#include "link/socket.h"
#include "link/tcp/meeting.h"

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

bool is_passing(int error)
{
    return error == EAGAIN || error == EINTR || error == ENOBUFS || error == ENOMEM;
}

} // namespace

Connection::Connection(Link& link, Peer& peer, Fd socket, Duration timeout)
    : ListHook{}, socket_(std::move(socket)), peer_(peer), link_(link),
      is_local_(FarEnd::of(socket_.get()).is_within_host), keepalive_(socket_.get(), timeout)
{
    set_option(socket_.get(), IPPROTO_TCP, TCP_NODELAY, 1);
    if (is_local_)
        tune_for_loopback(socket_.get());
    link_.hot_.reserve(Link::most_hot);
    link_.cold_.watch(socket_.get(), EPOLLIN, *this);
    link_.connections_.push_back(*this);
    ++link_.connection_count_;
    link_.local_connection_count_ += is_local_ ? 1 : 0;
}

Connection::~Connection()
{
    if (is_hot_)
        std::erase(link_.hot_, this);
    else
        link_.cold_.forget(socket_.get());
    link_.connections_.remove(*this);
    --link_.connection_count_;
    link_.local_connection_count_ -= is_local_ ? 1 : 0;
}

std::size_t Connection::write(BufferView bytes)
{
    if (error_ != 0)
        return 0;
    const long size = transfer(SYS_sendto, SYS_sendmsg, socket_.get(), bytes.pieces, MSG_NOSIGNAL);
    if (size < 0 && !is_passing(errno)) {
        error_ = errno;
        // Even after a fault that is not the connection's, such as EFAULT, reading must end.
        shutdown(socket_.get(), SHUT_RDWR);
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

std::size_t Connection::read(std::span<const iovec> into)
{
    const long size = transfer(SYS_recvfrom, SYS_recvmsg, socket_.get(), into, 0);
    if (size > 0)
        return static_cast<std::size_t>(size);
    if (size < 0 && is_passing(errno))
        return 0;
    if (size < 0 && error_ == 0)
        error_ = errno;
    end_ = error_ != 0 ? describe_errno(error_) : "its connection was closed";
    return 0;
}

void Connection::await_room()
{
    if (!is_hot_ && !awaits_room_)
        watch_for_room(true);
}

void Connection::watch_for_room(bool watches)
{
    link_.cold_.change(socket_.get(), watches ? EPOLLIN | EPOLLOUT : EPOLLIN, *this);
    awaits_room_ = watches;
}

// A burst is a run of sends that follow each other closely with no poll between them. One that
// comes after another is recognized a send sooner.
bool Connection::should_batch(std::size_t size, std::size_t unsent, bool more_is_coming)
{
    if (std::exchange(burst_poll_, link_.polls_) != link_.polls_)
        burst_length_ = std::exchange(has_batched_, false) ? unbatched_sends - 1 : 0;
    burst_length_ = std::min(burst_length_ + 1, unbatched_sends + 2);
    if (unsent >= std::clamp(messages_per_batch * std::min(size, largest_batch), smallest_batch,
                             largest_batch))
        return false;
    has_batched_ |= burst_length_ > unbatched_sends + 1;
    if (more_is_coming || burst_length_ > unbatched_sends + 1)
        return true;
    if (burst_length_ <= unbatched_sends)
        return false;
    if (Clock::now() - last_write_ < burst_gap)
        return true;
    burst_length_ = unbatched_sends;
    return false;
}

void Connection::finish()
{
    if (!is_finished_)
        is_finished_ = shutdown(socket_.get(), SHUT_WR) == 0;
}

bool Connection::is_delivered() const
{
    int unacknowledged = 0; // The end of the stream counts as one.
    return ioctl(socket_.get(), SIOCOUTQ, &unacknowledged) == 0 &&
           unacknowledged <= (is_finished_ ? 1 : 0);
}

std::size_t Connection::untransmitted() const
{
    int size = 0;
    return ioctl(socket_.get(), SIOCOUTQNSD, &size) == 0 && error_ == 0 ? size : SIZE_MAX;
}

void Connection::abort() const
{
    const linger at_once{.l_onoff = 1, .l_linger = 0};
    setsockopt(socket_.get(), SOL_SOCKET, SO_LINGER, &at_once, sizeof at_once);
}

void Link::set_may_block(bool may_block)
{
    while (may_block && !hot_.empty())
        cool(*hot_.back());
    may_block_ = may_block;
}

bool Link::cold_are_due(bool shares_time)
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

void Link::warm(Connection& connection)
{
    if (hot_.size() == most_hot || may_block_)
        return;
    cold_.forget(connection.socket_.get());
    connection.is_hot_ = true;
    connection.awaits_room_ = false;
    connection.idle_polls_ = 0;
    hot_.push_back(&connection);
}

void Link::cool(Connection& connection)
{
    cold_.watch(connection.socket_.get(), EPOLLIN, connection);
    connection.is_hot_ = false;
    std::erase(hot_, &connection);
}

void Link::try_cool(Connection& connection)
{
    try {
        cool(connection);
    } catch (const Error&) {
        connection.idle_polls_ = 0; // It works just as well hot.
    }
}

} // namespace weft::tcp
