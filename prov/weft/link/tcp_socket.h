// Dialling TCP peers.
#pragma once

#include <vector>

#include "link/port.h"

namespace weft {

// The socket becomes writable once there is a result, which finish_connecting() throws if it is
// bad.
Fd start_connecting(const SocketAddress& address);
void finish_connecting(int socket);

// The other end of a connection, which the kernel tells only until that is reset.
struct FarEnd {
    static FarEnd of(int socket);

    std::optional<IpAddress> ip;
    bool is_within_host = false;
};

} // namespace weft
