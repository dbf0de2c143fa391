#include "link/udp/link.h"

#include <algorithm>
#include <thread>

#include "base/os/netlink.h"
#include "base/os/no_cancel.h"
#include "link/socket.h"
#include "wire/handshake.h"

namespace weft::udp {
namespace {

// The kernel caps it at net.core.rmem_max.
constexpr int wanted_buffer = 4_MiB;

// It only makes the kernel look for a neighbour, and its receiver ignores it.
constexpr Preamble probe{.code = HandshakeCode::challenge};
constexpr std::chrono::milliseconds longest_discovery{100};

// The first of these link-local addresses at which a host answers.
std::optional<IpAddress> find_neighbour(std::span<const IpAddress> ways, std::uint16_t port)
{
    const auto look = [&] {
        const auto found = std::ranges::find_first_of(ways, netlink::list_neighbours());
        return found == ways.end() ? std::nullopt : std::optional{*found};
    };
    if (const std::optional<IpAddress> known = look())
        return known;

    const NoCancel no_cancel;
    // Probes that go nowhere take up room in their socket for seconds.
    const Fd prober = Fd::opened_by([] { return socket(AF_INET6, SOCK_DGRAM | SOCK_CLOEXEC, 0); });
    for (const IpAddress& way : ways) {
        const NativeAddress to = SocketAddress{way, port}.native();
        sendto(prober.get(), &probe, sizeof probe, MSG_DONTWAIT, to.get(), to.size);
    }
    for (const Instant deadline = Clock::now() + longest_discovery;;) {
        const bool is_late = Clock::now() >= deadline;
        if (const std::optional<IpAddress> found = look(); found || is_late)
            return found;
        std::this_thread::sleep_for(std::chrono::milliseconds{1});
    }
}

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

Sockets::Prospect Sockets::prospect_of(const Socket& socket, const IpAddress& to,
                                       bool is_local) const
{
    const bool is_wildcard = socket.ip.is_any();
    const bool takes_both_families = is_wildcard && socket.ip.family() == AF_INET6;
    if (socket.ip.family() != to.family() && !takes_both_families)
        return Prospect::none;
    if (socket.ip.needs_scope() && socket.ip.scope() != to.scope())
        return to.needs_scope() ? Prospect::none : Prospect::poor;
    // Another host may have the same private address as this one, as on docker0.
    if (is_local != network_.has(to) || (!is_local && socket.ip.is_loopback()))
        return Prospect::poor;
    const auto shares_network = [&](const InterfaceAddress& own) {
        return (is_wildcard || own.ip == socket.ip) && to.is_within(own.ip, own.prefix_bits);
    };
    // Every interface has the same link-local network, so that says nothing.
    return !to.needs_scope() && std::ranges::any_of(interfaces_, shares_network) ? Prospect::direct
                                                                                 : Prospect::routed;
}

// With scopes. If the best is link-local and has rivals, neighbour discovery decides.
std::vector<IpAddress> Sockets::ways_to(std::span<const IpAddress> addresses, std::uint16_t port,
                                        bool is_local) const
{
    std::vector<IpAddress> all;
    std::vector<IpAddress> likely;
    for (const IpAddress& ip : addresses) {
        for (const IpAddress& way : network_.ways_to(ip)) {
            all.push_back(way);
            if (std::ranges::any_of(sockets_, [&](const Socket& socket) {
                    return prospect_of(socket, way, is_local) > Prospect::poor;
                }))
                likely.push_back(way);
        }
    }
    if (is_local || likely.size() < 2 || !likely.front().needs_scope())
        return all;
    std::erase_if(likely, [](const IpAddress& way) { return !way.needs_scope(); });
    const std::optional<IpAddress> neighbour = find_neighbour(likely, port);
    return neighbour ? std::vector{*neighbour} : all;
}

std::optional<Route> Sockets::route_to(std::span<const IpAddress> addresses,
                                       std::uint16_t port) const
{
    const bool is_local = std::ranges::all_of(addresses, [&](const IpAddress& ip) {
        return ip.is_loopback() || std::ranges::count(interfaces_, ip, &InterfaceAddress::ip) > 0;
    });
    std::optional<Route> best;
    Prospect best_prospect = Prospect::none;
    for (const IpAddress& ip : ways_to(addresses, port, is_local)) {
        for (const Socket& socket : sockets_) {
            if (const Prospect its = prospect_of(socket, ip, is_local); its > best_prospect) {
                const NativeAddress native = SocketAddress{ip, port}.native();
                best = {socket.fd.get(), load<sockaddr_in6>(native.get()), native.size};
                best_prospect = its;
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
    const Bytes datagram{staging_.get(), static_cast<std::size_t>(size)};
    return std::ranges::equal(datagram, bytes_of(probe)) ? std::nullopt : std::optional{datagram};
}

} // namespace weft::udp
