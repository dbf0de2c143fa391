#include "cm/passive_handshake.h"

#include "link/local_socket.h"

namespace weft {

std::atomic<std::size_t> PassiveHandshake::in_process{0};
const ForkHandler PassiveHandshake::none_in_children{[] { in_process = 0; }};

void send_refusal(int socket, HandshakeCode refusal) noexcept
{
    const Preamble message{.code = refusal};
    send(socket, &message, sizeof message, MSG_NOSIGNAL);
}

PassiveHandshake::PassiveHandshake(Poller<WatchedSocket>& poller, const Identity& identity,
                                   IncomingConnection incoming, std::function<void()> on_ready)
    : identity_(identity),
      socket_(poller, std::move(incoming.socket), EPOLLIN, std::move(on_ready)),
      incoming_(std::move(incoming))
{
    if (kind() == SocketKind::local)
        check_same_user(socket_.fd());
    socket_.locate_peer(kind(), identity_.network());
    socket_.put_files(std::move(incoming_.files));
    if (is_proven())
        socket_.pause();
    ++in_process;
}

IncomingConnection PassiveHandshake::hand_over()
{
    return {kind(),          socket_.release(),   socket_.take_files(),
            incoming_.hello, incoming_.challenge, incoming_.session_key,
            incoming_.proof};
}

void PassiveHandshake::turn_away(HandshakeCode refusal, std::string_view cause) const
{
    send_refusal(socket_.fd(), refusal);
    throw Error(EPROTO, cause);
}

void PassiveHandshake::refuse_resumption() const
{
    turn_away(HandshakeCode::given_up, "it wants to resume a connection that is over");
}

void PassiveHandshake::refuse_context() const
{
    turn_away(HandshakeCode::no_context, "it wants a context that this endpoint does not have");
}

void PassiveHandshake::refuse_credential() const
{
    turn_away(HandshakeCode::not_admitted, "it has another key, or not this endpoint's name");
}

bool PassiveHandshake::advance()
{
    try {
        if (!incoming_.hello) {
            incoming_.hello = socket_.read_greeting(HandshakeCode::hello);
            if (!incoming_.hello)
                return false;
            if (!identity_.is_meant_by(hello(), kind()))
                turn_away(HandshakeCode::wrong_endpoint, "it wants another endpoint");
            if (hello().type != identity_.type())
                turn_away(HandshakeCode::wrong_type, "it is another type of endpoint");
        }
        return proceed();
    } catch (const Error& error) {
        if (error.code() == EPROTONOSUPPORT)
            send_refusal(socket_.fd(), HandshakeCode::wrong_version);
        else if (is_shortage(error.code()))
            send_refusal(socket_.fd(), HandshakeCode::exhausted);
        throw;
    }
}

void PassiveHandshake::challenge()
{
    if (identity_.has_sent(hello()))
        turn_away(HandshakeCode::wrong_endpoint, "it claims to be this endpoint");
    if (hello().target_context != identity_.context())
        refuse_context();
    incoming_.challenge =
        identity_.greeting(HandshakeCode::challenge, hello().sender, hello().sender_context);
    send_with_files(socket_.fd(), bytes_of(*incoming_.challenge), {});
}

bool PassiveHandshake::accepts(const Proof& proof, const std::optional<Credential>& credential)
{
    if (!credential ||
        !incoming_.session_key.emplace(*credential, hello(), *incoming_.challenge).verifies(proof))
        return false;
    incoming_.proof = proof;
    socket_.pause();
    return true;
}

void PassiveHandshake::demand(const Proof& proof)
{
    if (!accepts(proof, identity_.credential_asked_of(hello())))
        refuse_credential();
}

} // namespace weft
