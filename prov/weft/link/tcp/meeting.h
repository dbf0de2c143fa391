// Listening for TCP peers, and dialling them.
#pragma once

#include <vector>

#include "base/fd.h"
#include "base/settings.h"

namespace weft::tcp {

struct Listeners {
    std::vector<Fd> sockets;
    std::uint16_t port = 0;
};

// Takes one port of the range, on each of `addresses` or, if there is none, on every address.
// Unless `accepts` is set the port is only reserved. Throws EADDRINUSE if none is free.
Listeners take_port(std::span<const IpAddress> addresses, PortRange range, bool accepts);

// The socket becomes writable once there is a result, which finish_connecting() throws if it is
// bad.
Fd start_connecting(const SocketAddress& address);
void finish_connecting(int socket);

// Gives its packets this DSCP, if the kernel lets it.
void mark_packets(int socket, std::uint8_t dscp);

// The other end of a connection, which the kernel tells only until that is reset.
struct FarEnd {
    static FarEnd of(int socket);

    std::optional<IpAddress> ip;
    bool is_within_host = false;
};

} // namespace weft::tcp
