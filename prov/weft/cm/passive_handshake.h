// The passive side of a handshake, as far as a listener and an enabled endpoint have it in common.
#pragma once

#include "cm/handshake_socket.h"
#include "cm/identity.h"

namespace weft {

// An incoming connection, and what has been said on it. It can be handed from thread to thread.
struct IncomingConnection {
    SocketKind kind;
    Fd socket;
    std::vector<Fd> files{};
    std::optional<Greeting> hello{};
    std::optional<Greeting> challenge{};
    std::optional<SessionKey> session_key{};
    std::optional<Proof> proof{}; // once it has been verified
};

// Its calls throw an Error, having told the client what they can, if the client is to be dropped.
class PassiveHandshake : NonMovable {
public:
    // `on_ready` is told when to call advance().
    PassiveHandshake(Poller<WatchedSocket>& poller, const Identity& identity,
                     IncomingConnection incoming, std::function<void()> on_ready);
    virtual ~PassiveHandshake() { --in_process; }

    static std::size_t count_in_process() { return in_process; }

    SocketKind kind() const { return incoming_.kind; }
    Instant arrived() const { return arrived_; }
    bool is_proven() const { return incoming_.proof.has_value(); }
    // Whether the next move is this side's, so that its socket will not say when to make it.
    bool is_kept_waiting() const
    {
        return is_proven() || (incoming_.hello && !incoming_.challenge);
    }

    // Returns whether the client has been dealt with.
    bool advance();

protected:
    // As advance(), once the hello is in and is meant for this endpoint.
    virtual bool proceed() = 0;

    const Greeting& hello() const { return *incoming_.hello; }
    bool resumes() const { return hello().flags & Greeting::resumes; }
    void challenge();
    // Keeps the proof if it was made with that credential.
    bool accepts(const Proof& proof, const std::optional<Credential>& credential);
    // For a first connection.
    void demand(const Proof& proof);
    [[noreturn]] void turn_away(HandshakeCode refusal, std::string_view cause) const;
    [[noreturn]] void refuse_resumption() const;
    [[noreturn]] void refuse_context() const;
    [[noreturn]] void refuse_credential() const;
    IncomingConnection hand_over();

    const Identity& identity_;
    HandshakeSocket socket_;
    IncomingConnection incoming_;

private:
    static std::atomic<std::size_t> in_process;
    static const ForkHandler none_in_children;

    Instant arrived_ = Clock::now();
};

// It says nothing about this endpoint.
void send_refusal(int socket, HandshakeCode refusal) noexcept;

} // namespace weft
