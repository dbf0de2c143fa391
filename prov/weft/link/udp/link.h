// The UDP sockets of one datagram endpoint.
#pragma once

#include <netinet/in.h>

#include "base/os/interfaces.h"
#include "base/os/poller.h"
#include "link/ip_socket.h"
#include "link/link.h"
#include "mem/cursor.h"

namespace weft::udp {

// It carries no streams, so the registry has it only for its name.
inline constexpr LinkType link_type{.name = "udp"};

// The way to one peer.
struct Route {
    int socket;
    sockaddr_in6 address; // or a sockaddr_in
    socklen_t address_size;
};

class Sockets {
public:
    Sockets(std::vector<Fd> sockets, std::uint8_t dscp);

    // No answer will tell which of a peer's addresses works, so this takes the likeliest. Empty if
    // no socket can reach any. It may wait a moment to learn where a link-local address is.
    std::optional<Route> route_to(std::span<const IpAddress> addresses, std::uint16_t port) const;

    // Returns 0 or an errno value.
    static int send(const Route& route, Bytes header, BufferView payload);

    // Calls `take` with the bytes and the source of each socket's next datagram. Returns whether
    // any came.
    bool poll(auto take)
    {
        bool has_received = false;
        for (const Socket& socket : sockets_) {
            NativeAddress source;
            // One at a time: asking for a second would delay the first by a system call.
            if (const std::optional<Bytes> datagram = receive(socket, source)) {
                take(*datagram, SocketAddress::from_native(source.get()).value());
                has_received = true;
            }
        }
        return has_received;
    }

    // Readable while a datagram waits.
    int fd() const { return input_.fd(); }

private:
    struct Socket {
        Fd fd;
        IpAddress ip;
    };

    static constexpr std::size_t longest_datagram = 64_KiB;

    enum class Prospect { none, poor, routed, direct };

    Prospect prospect_of(const Socket& socket, const IpAddress& to, bool is_local) const;
    std::vector<IpAddress> ways_to(std::span<const IpAddress> addresses, std::uint16_t port,
                                   bool is_local) const;
    std::optional<Bytes> receive(const Socket& socket, NativeAddress& source);

    std::vector<Socket> sockets_;
    Poller<Sockets> input_;
    std::vector<InterfaceAddress> interfaces_ = list_interfaces();
    LocalNetwork network_{interfaces_, {}};
    std::unique_ptr<std::byte[]> staging_ =
        std::make_unique_for_overwrite<std::byte[]>(longest_datagram);
};

} // namespace weft::udp
