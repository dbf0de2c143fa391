// One outgoing connection, from connect() to the end of its handshake.
#pragma once

#include "cm/handshake_socket.h"
#include "worker/data_path.h"

namespace weft {

struct Route {
    LinkKind link;
    std::optional<SocketAddress> address{};

    std::string text() const;
};

// Its calls throw an Error when it has failed, with a code as is_complete() or a socket gives it.
class ActiveHandshake {
public:
    enum class Stage { connecting, greeted, challenged, proved, welcomed };

    // `on_ready` is told when to call advance().
    ActiveHandshake(DataPath& data_path, const Identity& identity, PeerConnection& peer,
                    const Route& route, Fd socket, std::function<void()> on_ready);

    Stage stage() const { return stage_; }

    void advance();
    // Goes on from `challenged`. Only one of a peer's attempts may do so at a time.
    void prove();
    // Once welcomed: hands the connection over to the peer, which is then open.
    void finish();

    // When the peer's kernel last showed that it has the connection. Throws if that is long ago.
    Instant take_keepalive(Instant now, Duration timeout);

private:
    void greet();
    void take_challenge();
    void take_welcome();
    void send(Bytes message, std::span<const int> files = {});

    DataPath& data_path_;
    const Identity& identity_;
    PeerConnection& peer_;
    Route route_;
    Stage stage_ = Stage::connecting;
    HandshakeSocket socket_;
    std::optional<tcp::Keepalive> keepalive_;
    Greeting hello_;
    Greeting challenge_;
    std::optional<SessionKey> session_key_;
    ResumePoint peers_resume_point_;
    VerbsAgent::Connection verbs_;
    Rails connected_rails_{};
    Fd rings_;
    Fd room_for_home_; // The answerer is connected once it has welcomed, so that must not fail.
};

} // namespace weft
