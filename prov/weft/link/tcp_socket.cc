#include "link/tcp_socket.h"

#include "link/socket.h"

namespace weft {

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
    // With nobody on a local port, the kernel may choose that very port for the caller.
    const auto own = address_by(getsockname, socket);
    const auto other = address_by(getpeername, socket);
    if (own && other && own->port == other->port && own->ip == other->ip)
        throw Error(ECONNREFUSED, describe_errno(ECONNREFUSED));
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
