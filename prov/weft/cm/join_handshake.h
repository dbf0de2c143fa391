// The active side of a handshake that adds a socket to a peer's open connection. It proves the key
// for resuming, and names the connection by this side's serial number.
#pragma once

#include "cm/endpoint_peers.h"
#include "cm/handshake_socket.h"

namespace weft {

class JoinHandshake final : public Join {
public:
    JoinHandshake(PeerConnection& peer, const SocketAddress& address, JoinTicket ticket,
                  Handler on_end);

    int fd() const override { return socket_.fd(); }

private:
    void on_ready();
    // Returns whether the peer has taken the socket.
    bool advance();
    void check_route() const;
    void greet();
    void prove(const Greeting& challenge);

    PeerConnection& peer_;
    JoinTicket ticket_;
    bool is_home_; // It leads where the connection does.
    Handler on_end_;
    HandshakeSocket socket_;
    std::optional<Greeting> hello_;
    std::optional<SessionKey> session_key_;
};

} // namespace weft
