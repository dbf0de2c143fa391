// The data path makes raw system calls: glibc's wrappers are cancellation points, and cost more.
#include "link/tcp/link.h"

#include <linux/sockios.h>
#include <netinet/tcp.h>
#include <sys/ioctl.h>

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

bool is_passing(int error)
{
    return error == EAGAIN || error == EINTR || error == ENOBUFS || error == ENOMEM;
}

} // namespace

Connection::Connection(Link& link, Peer& peer, Fd socket)
    : socket_(std::move(socket)), peer_(peer), link_(link), is_local_(is_within_host(socket_.get()))
{
    const int on = 1;
    checked(setsockopt(socket_.get(), IPPROTO_TCP, TCP_NODELAY, &on, sizeof on), "set TCP_NODELAY");
    // Within a host nothing congests, and a pacing algorithm such as BBR costs a quarter of the
    // bandwidth. Reno is always built in and allowed.
    if (constexpr std::string_view reno = "reno"; is_local_)
        setsockopt(socket_.get(), IPPROTO_TCP, TCP_CONGESTION, reno.data(), reno.size());
    link_.hot_.reserve(Link::most_hot);
    link_.cold_.watch(socket_.get(), EPOLLIN, *this);
    ++link_.connection_count_;
    link_.local_connection_count_ += is_local_ ? 1 : 0;
}

Connection::~Connection()
{
    if (is_hot_)
        std::erase(link_.hot_, this);
    else
        link_.cold_.forget(socket_.get());
    --link_.connection_count_;
    link_.local_connection_count_ -= is_local_ ? 1 : 0;
}

std::size_t Connection::write(BufferView bytes)
{
    if (write_error_ != 0)
        return 0;
    const long size = transfer(SYS_sendto, SYS_sendmsg, socket_.get(), bytes.pieces, MSG_NOSIGNAL);
    if (size < 0 && !is_passing(errno)) {
        write_error_ = errno;
        // Even after a fault that is not the connection's, such as EFAULT, reading must end.
        shutdown(socket_.get(), SHUT_RDWR);
    }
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
    if (size == 0)
        end_ = write_error_ != 0 ? describe_errno(write_error_) : "its connection was closed";
    else if (!is_passing(errno))
        end_ = describe_errno(errno);
    return 0;
}

// A burst is a run of sends that follow each other closely with no poll between them.
bool Connection::should_batch(std::size_t size, std::size_t unsent, bool more_is_coming)
{
    if (std::exchange(burst_poll_, link_.polls_) != link_.polls_)
        burst_length_ = 0;
    burst_length_ = std::min(burst_length_ + 1, unbatched_sends + 2);
    if (unsent >= std::clamp(messages_per_batch * std::min(size, largest_batch), smallest_batch,
                             largest_batch))
        return false;
    if (more_is_coming || burst_length_ > unbatched_sends + 1)
        return true;
    if (burst_length_ <= unbatched_sends)
        return false;
    if (Clock::now() - last_write_ < burst_gap)
        return true;
    burst_length_ = unbatched_sends;
    return false;
}

bool Connection::finish()
{
    if (!std::exchange(is_finished_, true))
        shutdown(socket_.get(), SHUT_WR);
    int unacknowledged = 0;
    return ioctl(socket_.get(), SIOCOUTQ, &unacknowledged) < 0 || unacknowledged == 0;
}

bool Link::cold_are_due(bool shares_time)
{
    if (hot_.empty() && !shares_time)
        return true;
    const Instant now = Clock::now();
    if (now - cold_polled_at_ < cold_interval)
        return false;
    cold_polled_at_ = now;
    return true;
}

void Link::warm(Connection& connection)
{
    if (hot_.size() == most_hot)
        return;
    cold_.forget(connection.socket_.get());
    connection.is_hot_ = true;
    connection.idle_polls_ = 0;
    hot_.push_back(&connection);
}

void Link::cool(Connection& connection)
{
    try {
        cold_.watch(connection.socket_.get(), EPOLLIN, connection);
    } catch (const Error&) {
        return; // It works just as well hot.
    }
    connection.is_hot_ = false;
    std::erase(hot_, &connection);
}

} // namespace weft::tcp
