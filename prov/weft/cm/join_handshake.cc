#include "cm/join_handshake.h"

#include "base/os/interfaces.h"

namespace weft {

JoinHandshake::JoinHandshake(PeerConnection& peer, const SocketAddress& address, JoinTicket ticket,
                             Handler on_end)
    : peer_(peer), ticket_(ticket), is_home_(address.ip == peer.resume.addresses.front().ip),
      on_end_(std::move(on_end)), socket_(peer.owner.links().control(), start_connecting(address),
                                          EPOLLOUT, [this] { on_ready(); })
{}

void JoinHandshake::on_ready()
{
    std::optional<Error> failure;
    try {
        if (!advance())
            return;
    } catch (const Error& error) {
        failure = error;
    } catch (const std::bad_alloc&) {
        socket_.pause(); // in case this throws too
        failure.emplace(ENOMEM, "out of memory");
    }
    Fd socket = socket_.release();
    const Handler on_end = std::move(on_end_); // It may destroy this.
    failure ? on_end({}, &*failure) : on_end(std::move(socket), nullptr);
}

bool JoinHandshake::advance()
{
    if (!hello_) {
        greet();
    } else if (!session_key_) {
        if (const auto challenge = socket_.read_greeting(HandshakeCode::challenge))
            prove(*challenge);
    } else if (const auto welcome = socket_.read_proof(HandshakeCode::welcome)) {
        if (!session_key_->verifies(*welcome))
            throw Error(EACCES, "it cannot prove that it is the endpoint that was meant");
        return true;
    }
    return false;
}

void JoinHandshake::check_route() const
{
    // Hosts often have the same address on a bridge.
    if (FarEnd::of(socket_.fd()).is_within_host)
        throw Error(EADDRINUSE, "this host has the same address");
    const std::vector<InterfaceRule>& rules = peer_.owner.config().settings.interfaces;
    const std::optional<SocketAddress> own = address_by(getsockname, socket_.fd());
    if (!rules.empty() && own &&
        std::ranges::count(weigh_addresses(list_interfaces(), rules).chosen,
                           own->ip.with_scope(0)) == 0)
        throw Error(EPERM, "FI_WEFT_IFACE rules out the route from ", own->ip.text());
}

void JoinHandshake::greet()
{
    finish_connecting(socket_.fd());
    if (!is_home_)
        check_route();
    hello_ = peer_.owner.config().identity.greeting(HandshakeCode::hello, peer_.id.value(),
                                                    peer_.context);
    hello_->flags |= Greeting::resumes | Greeting::joins;
    socket_.watch(EPOLLIN);
    send_with_files(socket_.fd(), bytes_of(*hello_), {});
}

void JoinHandshake::prove(const Greeting& challenge)
{
    if (challenge.sender != hello_->target || challenge.sender_context != peer_.context)
        throw_refusal(HandshakeCode::wrong_endpoint);
    session_key_.emplace(peer_.resume.credential.value(), *hello_, challenge);
    LinkOffer offer{peer_.connection->link().id()};
    std::memcpy(offer.address.data(), &ticket_, sizeof ticket_);
    const Proof proof =
        session_key_->sign(HandshakeCode::proof, {.serial = peer_.resume.own_serial}, offer);
    send_with_files(socket_.fd(), bytes_of(proof), {});
}

} // namespace weft
