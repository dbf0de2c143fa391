#include "link/tcp/subflow.h"

#include <linux/sockios.h>
#include <linux/tcp.h>
#include <sys/ioctl.h>

#include "link/ip_socket.h"

namespace weft::tcp {
namespace {

// In the kernel, apart from what is in flight. More would hold up short messages, and would have
// left the caches by the time that it is sent. Under BBR, 512 KiB costs a third of the bandwidth.
constexpr int most_unsent = 128_KiB;

// <netinet/tcp.h> has these, and clashes with <linux/tcp.h>.
constexpr std::uint8_t tcp_established = 1;
constexpr std::uint8_t tcp_closed = 7;

std::size_t queued(int socket, unsigned long request)
{
    int size = 0;
    return ioctl(socket, request, &size) == 0 ? size : SIZE_MAX;
}

} // namespace

Subflow::Subflow(Fd socket, std::uint8_t dscp) : fd_(std::move(socket))
{
    set_option(fd(), IPPROTO_TCP, TCP_NODELAY, 1);
    set_option(fd(), IPPROTO_TCP, TCP_NOTSENT_LOWAT, most_unsent);
    if (dscp != 0)
        mark_packets(fd(), dscp);
}

std::string Subflow::cause() const
{
    return error_ != 0 ? describe_errno(error_) : "its connection was closed";
}

// Even after a fault that is not the connection's, such as EFAULT, reading must end.
void Subflow::fail(int error)
{
    error_ = error_ == 0 ? error : error_;
    shutdown(fd(), SHUT_RDWR);
}

void Subflow::reset_at_close() const
{
    const linger at_once{.l_onoff = 1, .l_linger = 0};
    setsockopt(fd(), SOL_SOCKET, SO_LINGER, &at_once, sizeof at_once);
}

std::size_t Subflow::unsent() const
{
    // An emulator such as qemu-user tells only what is unacknowledged.
    const std::size_t size = queued(fd(), SIOCOUTQNSD);
    return error_ != 0 ? SIZE_MAX : size != SIZE_MAX ? size : unacknowledged();
}

std::size_t Subflow::unacknowledged() const
{
    return queued(fd(), SIOCOUTQ);
}

Subflow::Health Subflow::health() const
{
    tcp_info info{};
    info.tcpi_state = tcp_established; // if the kernel does not tell
    socklen_t size = sizeof info;
    getsockopt(fd(), IPPROTO_TCP, TCP_INFO, &info, &size);
    if (error_ != 0 || info.tcpi_state == tcp_closed)
        return Health::reset;
    // A stopped process's kernel answers the probes of its full window.
    if (std::max(info.tcpi_retransmits, info.tcpi_probes) >= 2)
        return Health::stalled;
    return info.tcpi_state == tcp_established ? Health::good : Health::closing;
}

void Subflow::watch(const Watcher& watcher, std::uint32_t events)
{
    if (events == events_)
        return;
    if (events == 0)
        unwatch(watcher);
    else if (events_ == 0)
        watcher.poller.watch(fd(), events, watcher.connection);
    else
        watcher.poller.change(fd(), events, watcher.connection);
    events_ = events;
}

void Subflow::unwatch(const Watcher& watcher) noexcept
{
    if (std::exchange(events_, 0) != 0)
        watcher.poller.forget(fd());
}

ExtraSubflow::ExtraSubflow(Fd socket, const LinkUser& user, const Watcher& watcher)
    : Subflow(std::move(socket), user.settings.dscp), watcher_(watcher)
{
    // Or one whose other end has been closed during an outage would stay for ever.
    Keepalive::start_probes(fd(), user.settings.timeout);
}

} // namespace weft::tcp
