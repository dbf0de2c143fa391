#include "link/ip_socket.h"

#include <linux/tcp.h>
#include <netinet/in.h>

#include "link/socket.h"

namespace weft {
namespace {

// An IPv6 wildcard takes IPv4 as well, where the kernel has IPv6 at all.
IpAddress every_address()
{
    const Fd probe = Fd::opened_by([] { return socket(AF_INET6, SOCK_STREAM | SOCK_CLOEXEC, 0); });
    return IpAddress::any(probe ? AF_INET6 : AF_INET);
}

// Empty if the port is in use.
std::optional<Port> try_port(std::span<const IpAddress> addresses, std::uint16_t port, PortUse use)
{
    const bool accepts = use == PortUse::listening;
    Port taken{.sockets = {}, .number = port};
    for (const IpAddress& ip : addresses) {
        Fd socket = open_socket(ip.family(), use == PortUse::datagrams ? SOCK_DGRAM : SOCK_STREAM);
        // A job that is run again at once must not wait for its old connections to time out.
        set_option(socket.get(), SOL_SOCKET, SO_REUSEADDR, accepts ? 1 : 0);
        if (ip.family() == AF_INET6)
            set_option(socket.get(), IPPROTO_IPV6, IPV6_V6ONLY, 0);

        const SocketAddress address{ip, taken.number};
        const NativeAddress native = address.native();
        if (bind(socket.get(), native.get(), native.size) < 0 ||
            (accepts && listen(socket.get(), SOMAXCONN) < 0)) {
            const int error = errno;
            if (error == EADDRINUSE)
                return std::nullopt;
            // A new IPv6 address cannot be bound until the kernel has checked that it is unique.
            if (error == EADDRNOTAVAIL && !taken.sockets.empty())
                continue;
            throw Error(error, "cannot listen on ", address.text(), " (", describe_errno(error),
                        ")");
        }
        taken.number = address_by(getsockname, socket.get()).value().port;
        taken.sockets.push_back(std::move(socket));
    }
    return taken;
}

} // namespace

Port take_port(std::span<const IpAddress> addresses, PortRange range, PortUse use)
{
    const IpAddress wildcard = every_address();
    if (addresses.empty())
        addresses = {&wildcard, 1};

    // The port that the kernel chooses for one address may be taken on the next.
    const unsigned size = range.last - range.first + 1U;
    const unsigned tries = range.first == 0 ? 32 : size;
    // Processes that start together would otherwise all fight over the same port.
    const auto start = static_cast<unsigned>(getpid());
    for (unsigned i = 0; i < tries; ++i) {
        const auto port = static_cast<std::uint16_t>(range.first + (start + i) % size);
        if (auto taken = try_port(addresses, port, use))
            return std::move(*taken);
    }
    if (size == 1)
        throw Error(EADDRINUSE, "port ", range.first, " is in use");
    throw Error(EADDRINUSE, "every port from ", range.first, " to ", range.last, " is in use");
}

void mark_packets(int socket, std::uint8_t dscp)
{
    // An IPv6 socket may be carrying IPv4.
    const int service = dscp << 2;
    setsockopt(socket, IPPROTO_IP, IP_TOS, &service, sizeof service);
    setsockopt(socket, IPPROTO_IPV6, IPV6_TCLASS, &service, sizeof service);
}

std::optional<SocketAddress> address_by(int (*query)(int, sockaddr*, socklen_t*), int socket)
{
    NativeAddress native;
    if (query(socket, native.get(), &native.size) < 0)
        return std::nullopt;
    return SocketAddress::from_native(native.get());
}

Fd start_connecting(const SocketAddress& address)
{
    Fd socket = open_socket(address.ip.family());
    // The kernel may give it a port of FI_WEFT_PORTS, which a later listener must be able to share.
    set_option(socket.get(), SOL_SOCKET, SO_REUSEADDR, 1);
    const NativeAddress native = address.native();
    if (connect(socket.get(), native.get(), native.size) < 0 && errno != EINPROGRESS)
        throw Error(errno, describe_errno(errno));
    return socket;
}

void finish_connecting(int socket)
{
    int error = 0;
    socklen_t size = sizeof error;
    checked(getsockopt(socket, SOL_SOCKET, SO_ERROR, &error, &size), "connect");
    if (error != 0)
        throw Error(error, describe_errno(error));
    // With nobody on a local port, the kernel may choose that very port for this socket.
    const auto own = address_by(getsockname, socket);
    const auto other = address_by(getpeername, socket);
    if (own && other && own->port == other->port && own->ip == other->ip)
        throw Error(ECONNREFUSED, describe_errno(ECONNREFUSED));
}

Duration round_trip_of(int socket)
{
    tcp_info info{};
    socklen_t size = sizeof info;
    getsockopt(socket, IPPROTO_TCP, TCP_INFO, &info, &size);
    return std::chrono::microseconds{std::min(info.tcpi_min_rtt, info.tcpi_rtt)};
}

FarEnd FarEnd::of(int socket)
{
    const auto remote = address_by(getpeername, socket);
    const auto local = address_by(getsockname, socket);
    if (!remote || !local)
        return {};
    return {remote->ip, remote->ip.is_loopback() || remote->ip == local->ip};
}

} // namespace weft
