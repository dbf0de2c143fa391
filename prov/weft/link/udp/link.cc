#include "link/udp/link.h"

#include <algorithm>

#include "link/socket.h"

namespace weft::udp {
namespace {

// The kernel caps it at net.core.rmem_max.
constexpr int wanted_buffer = 4_MiB;

} // namespace

Sockets::Sockets(std::vector<Fd> sockets, std::uint8_t dscp)
{
    for (Fd& socket : sockets) {
        set_option(socket.get(), SOL_SOCKET, SO_RCVBUF, wanted_buffer);
        mark_packets(socket.get(), dscp);
        input_.watch(socket.get(), EPOLLIN, *this);
        const IpAddress ip = address_by(getsockname, socket.get()).value().ip;
        sockets_.push_back({std::move(socket), ip});
    }
}

bool Sockets::is_own(const IpAddress& ip) const
{
    return ip.is_loopback() ||
           std::ranges::any_of(interfaces_, [&](const auto& own) { return own.ip == ip; });
}

// Higher is better, and 0 cannot work.
int Sockets::rank(const Socket& socket, const IpAddress& to, bool is_local) const
{
    const bool is_wildcard = socket.ip.is_any();
    const bool takes_both_families = is_wildcard && socket.ip.family() == AF_INET6;
    if (socket.ip.family() != to.family() && !takes_both_families)
        return 0;
    // Another host may have the same private address as this one, as on docker0.
    if (!is_local && (is_own(to) || socket.ip.is_loopback()))
        return 1;
    const auto shares_network = [&](const InterfaceAddress& own) {
        return (is_wildcard || own.ip == socket.ip) && to.is_within(own.ip, own.prefix_bits);
    };
    return std::ranges::any_of(interfaces_, shares_network) ? 3 : 2;
}

std::optional<Route> Sockets::route_to(std::span<const IpAddress> addresses,
                                       std::uint16_t port) const
{
    const bool is_local =
        std::ranges::all_of(addresses, [&](const IpAddress& ip) { return is_own(ip); });
    std::optional<Route> best;
    int best_rank = 0;
    for (const IpAddress& ip : addresses) {
        for (const Socket& socket : sockets_) {
            if (const int its_rank = rank(socket, ip, is_local); its_rank > best_rank) {
                const NativeAddress native = SocketAddress{ip, port}.native();
                best = {socket.fd.get(), load<sockaddr_in6>(native.get()), native.size};
                best_rank = its_rank;
            }
        }
    }
    return best;
}

// These two are raw, since the data path must reach no cancellation point.
int Sockets::send(const Route& route, Bytes header, BufferView payload)
{
    std::array<iovec, iov_limit + 1> pieces;
    pieces[0] = {const_cast<std::byte*>(header.data()), header.size()};
    std::copy(payload.pieces.begin(), payload.pieces.end(), pieces.begin() + 1);
    msghdr message{};
    message.msg_name = const_cast<sockaddr_in6*>(&route.address);
    message.msg_namelen = route.address_size;
    message.msg_iov = pieces.data();
    message.msg_iovlen = payload.pieces.size() + 1;
    return syscall(SYS_sendmsg, route.socket, &message, MSG_NOSIGNAL) < 0 ? errno : 0;
}

std::optional<Bytes> Sockets::receive(const Socket& socket, NativeAddress& source)
{
    const long size = syscall(SYS_recvfrom, socket.fd.get(), staging_.get(), longest_datagram, 0,
                              source.get(), &source.size);
    if (size < 0)
        return std::nullopt;
    return Bytes{staging_.get(), static_cast<std::size_t>(size)};
}

} // namespace weft::udp
