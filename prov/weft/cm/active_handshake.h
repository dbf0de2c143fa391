// One outgoing connection, from connect() to the end of its handshake.
#pragma once

#include "cm/link_choice.h"

namespace weft {

// Where a peer may listen: on this host's local socket, or at a TCP address.
struct Route {
    SocketKind kind;
    std::optional<SocketAddress> address{};

    std::string text() const;
};

// Its calls throw an Error when it has failed, with a code as is_complete() or a socket gives it.
class ActiveHandshake {
public:
    enum class Stage { connecting, greeted, challenged, proved, welcomed };

    // `on_ready` is told when to call advance().
    ActiveHandshake(PeerConnection& peer, const Route& route, Fd socket,
                    std::function<void()> on_ready);

    Stage stage() const { return stage_; }

    void advance();
    // Goes on from `challenged`. Only one of a peer's handshakes may do so at a time.
    void prove();
    // Once welcomed: hands the connection over to the peer, which is then open.
    void finish();

    // When the peer's kernel last showed that it has the connection. Throws if that is long ago.
    Instant last_heard(Instant now);

private:
    void greet();
    void take_challenge();
    void take_welcome();
    void send(Bytes message, std::span<const int> files = {});

    EndpointPeers& endpoint_;
    const Identity& identity_;
    PeerConnection& peer_;
    Route route_;
    Stage stage_ = Stage::connecting;
    HandshakeSocket socket_;
    std::optional<Keepalive> keepalive_;
    Greeting hello_;
    Greeting challenge_;
    std::optional<SessionKey> session_key_;
    std::optional<LinkChoice> link_;
    Proof welcome_;
    // The passive side is connected once it has sent its welcome, so taking the descriptor that
    // comes with that must not fail.
    Fd room_for_file_;
};

} // namespace weft
