// TCP and UDP sockets: taking a port, and connecting.
#pragma once

#include "base/os/fd.h"
#include "base/os/interfaces.h"
#include "base/settings.h"

namespace weft {

enum class PortUse { listening, reserving, datagrams };

struct Port {
    std::vector<Fd> sockets;
    std::uint16_t number = 0;
};

// Takes one port of the range, on each of `addresses` or, if there is none, on every address.
// Throws EADDRINUSE if none is free.
Port take_port(std::span<const IpAddress> addresses, PortRange range, PortUse use);

// Gives its packets this DSCP, if the kernel lets it.
void mark_packets(int socket, std::uint8_t dscp);

// `query` is getsockname or getpeername.
std::optional<SocketAddress> address_by(int (*query)(int, sockaddr*, socklen_t*), int socket);

// The socket becomes writable once there is a result, which finish_connecting() throws if it is
// bad.
Fd start_connecting(const SocketAddress& address);
void finish_connecting(int socket);

// The shortest that TCP has measured on it. 0 if that is not known.
Duration round_trip_of(int socket);

// The other end of a connection, which the kernel tells only until that is reset.
struct FarEnd {
    static FarEnd of(int socket);

    std::optional<IpAddress> ip;
    bool is_within_host = false;
    const LocalNetwork* seen_from = nullptr; // in a handshake
};

} // namespace weft
