// A datagram socket on which peers wake a poll set's progress thread.
//
// That thread cannot sleep on the connections themselves while the application polls them, since
// every packet would wake it. A wake-up carries nothing, and may be lost.
#pragma once

#include "base/os/clock.h"
#include "base/settings.h"
#include "link/socket.h"

namespace weft {

class WakeSocket : NonMovable {
public:
    // A UDP port, or the name of a local socket plus one. 0 stands for no wake socket.
    using Number = std::uint32_t;

    // On a UDP port of that address or, with none, on a local socket.
    WakeSocket(Poller<WatchedSocket>& control, const std::optional<IpAddress>& ip, PortRange ports);

    const std::optional<IpAddress>& ip() const { return ip_; }
    Number number() const { return number_; }

    // For another wake socket of the same kind.
    void wake(const std::optional<IpAddress>& ip, Number number) const;

private:
    Fd open(PortRange ports);
    void silence() const;

    std::optional<IpAddress> ip_;
    Number number_ = 0;
    WatchedSocket socket_;
};

// How to wake one peer's.
struct PeersWakeSocket {
    explicit operator bool() const { return own && number != 0; }
    void wake() const { own->wake(ip, number); }

    const WakeSocket* own = nullptr;
    WakeSocket::Number number = 0;
    std::optional<IpAddress> ip{};
    Duration round_trip{}; // of the network alone
};

} // namespace weft
