// One outgoing connection, from connect() to the end of its handshake.
#pragma once

#include "api/handshake_socket.h"
#include "api/transport.h"

namespace weft {

struct Route {
    LinkKind link;
    std::optional<SocketAddress> address{};

    std::string text() const;
};

// Its calls throw an Error when it has failed, with a code as is_complete() or a socket gives it.
class Attempt {
public:
    enum class Stage { connecting, greeted, challenged, proved, welcomed };

    // `on_ready` is told when to call advance().
    Attempt(Transport& transport, const Identity& identity, Contact& contact, const Route& route,
            Fd socket, std::function<void()> on_ready);

    Stage stage() const { return stage_; }

    void advance();
    // Goes on from `challenged`. Only one of a contact's attempts may do so at a time.
    void prove();
    // Once welcomed: hands the connection over to the contact, which is then open.
    void finish();

    // When the peer's kernel last showed that it has the connection. Throws if that is long ago.
    Instant take_pulse(Instant now, Duration timeout);

private:
    void greet();
    void take_challenge();
    void take_welcome();
    void send(Bytes message, std::span<const int> files = {});

    Transport& transport_;
    const Identity& identity_;
    Contact& contact_;
    Route route_;
    Stage stage_ = Stage::connecting;
    HandshakeSocket socket_;
    std::optional<tcp::Pulse> pulse_;
    Greeting hello_;
    Greeting challenge_;
    std::optional<Pact> pact_;
    Standing peers_standing_;
    VerbsAgent::Connection verbs_;
    Rails connected_rails_{};
    Fd rings_;
    Fd room_for_home_; // The answerer is connected once it has welcomed, so that must not fail.
};

} // namespace weft
