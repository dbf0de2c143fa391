#include "cm/incoming_handshake.h"

#include "base/log.h"

namespace weft {

bool IncomingHandshake::proceed()
{
    if (!incoming_.challenge) {
        if (const MsgSession* session = endpoint_.session();
            session && !resumes() && !session->expects(hello()))
            turn_away(HandshakeCode::wrong_type, "it wants a listener, and this is none");
        challenge();
        ended_before_ = latest_ended();
    } else if (!is_proven()) {
        take_proof();
    }
    if (is_proven() && resumes() && (hello().flags & Greeting::joins)) {
        join();
        return true;
    }
    return is_proven() && decide();
}

PeerConnection* IncomingHandshake::find_sender() const
{
    return endpoint_.peer_table().find_by_id(hello().sender, hello().sender_context);
}

std::uint64_t IncomingHandshake::latest_ended() const
{
    return endpoint_.peer_table().latest_ended(hello().sender, hello().sender_context);
}

void IncomingHandshake::take_proof()
{
    const std::optional<Proof> proof = socket_.read_proof(HandshakeCode::proof);
    if (!proof)
        return;
    if (!resumes())
        return demand(*proof);
    const PeerConnection* known = find_sender();
    if (known && (accepts(*proof, known->resume.credential) ||
                  accepts(*proof, known->resume.earlier_credential)))
        return;
    if (!known || known->state == PeerState::unconnected)
        refuse_resumption();
    refuse_credential();
}

// A first hello may replace a connection whose welcome was lost, which then carried nothing here.
bool IncomingHandshake::is_overtaken(const PeerConnection& peer) const
{
    return peer.state != PeerState::unconnected &&
           ((peer.connection && peer.link.is_lossless) ||
            resume_point().serial <= peer.resume.peers_serial ||
            (!resumes() && peer.inbound.processed > 0));
}

// A refusal is no offence: the connection that was meant may just have broken.
void IncomingHandshake::join()
{
    PeerConnection* peer = find_sender();
    const LinkOffer& offer = incoming_.proof->offer;
    const bool is_current = peer && peer->state == PeerState::open && kind() == SocketKind::tcp &&
                            resume_point().serial == peer->resume.peers_serial &&
                            offer.link == peer->connection->link().id();
    const int fd = socket_.fd();
    Fd socket = socket_.release();
    if (is_current && peer->connection->try_join(load<JoinTicket>(offer.address.data()), socket))
        send_with_files(fd, bytes_of(incoming_.session_key->sign(HandshakeCode::welcome, {})), {});
    else
        send_refusal(fd, HandshakeCode::already_connected);
}

bool IncomingHandshake::decide()
{
    // Its sender has connected some other way and left, all since the challenge. To welcome it
    // would bring back a peer that is gone. One that is still there connects again.
    if (!resumes() && latest_ended() > ended_before_) {
        send_refusal(socket_.fd(), HandshakeCode::already_connected);
        return true;
    }
    PeerTable& table = endpoint_.peer_table();
    PeerConnection* peer =
        resumes() ? find_sender() : &table.admit(hello(), socket_.keys_of_sender(hello()));
    if (!peer) {
        send_refusal(socket_.fd(), HandshakeCode::given_up);
        return true;
    }
    try {
        return try_welcome(*peer);
    } catch (...) {
        if (peer->state != PeerState::open)
            endpoint_.detach(*peer);
        if (peer->state == PeerState::unconnected && !peer->is_connecting) {
            table.set_id(*peer, std::nullopt);
            table.on_left();
        }
        throw;
    }
}

// When two endpoints connect to each other at once, the proof from the lower id wins. That endpoint
// keeps the other's waiting rather than refuse it, in case its own fails after all.
bool IncomingHandshake::try_welcome(PeerConnection& peer)
{
    if (!is_overtaken(peer)) {
        const auto race = races_.find(&peer);
        if (race != races_.end() && race->second.has_proved() &&
            std::pair{identity_.id(), identity_.context()} <
                std::pair{hello().sender, hello().sender_context})
            return false;
        if (!is_link_ready(peer))
            return false;
        // This takes in what has arrived, which can overtake the new connection or end the peer.
        endpoint_.interrupt(peer, "it has connected again");
    }
    if (peer.has_ended()) {
        send_refusal(socket_.fd(), HandshakeCode::given_up);
    } else if (is_overtaken(peer)) {
        send_refusal(socket_.fd(), HandshakeCode::already_connected);
        // If the peer has given the old connection up unnoticed, this draws a reset.
        endpoint_.engine().ready_list().ack_now(peer);
    } else {
        welcome(peer);
    }
    return true;
}

bool IncomingHandshake::is_link_ready(PeerConnection& peer)
{
    if (!link_)
        link_.emplace(endpoint_, kind(), socket_.fd(), hello(), *incoming_.session_key);
    try {
        return link_->answer(peer, incoming_.proof->offer, socket_.fd());
    } catch (const Error& error) {
        if (error.code() != ETIME && error.code() != ENOLINK)
            throw;
        // Only the peer can tell why it has not answered.
        if (error.code() == ENOLINK)
            endpoint_.report_link_fault(concat(peer.label(), ": is turned away: ", error.what()));
        send_refusal(socket_.fd(),
                     error.code() == ETIME ? HandshakeCode::unanswered : HandshakeCode::no_link);
        throw Error(ECONNABORTED, error.what());
    }
}

void IncomingHandshake::welcome(PeerConnection& peer)
{
    Engine::check_resumable(peer, resume_point().processed);
    ResumeState& resume = peer.resume;
    MsgSession* session = endpoint_.session();
    const int socket = socket_.fd();
    const std::vector<int> files = link_->own_files();
    const Proof answer = incoming_.session_key->sign(
        HandshakeCode::welcome, {peer.inbound.processed, ++resume.own_serial}, link_->own_offer(),
        session ? session->own_data() : PrivateData{}, identity_.label());
    log::info(concat(peer.label(), ": accepted on ", name_of(link_->link())));
    if (peer.state == PeerState::unconnected)
        endpoint_.peer_table().identify(peer, hello(), socket_.keys_of_sender(hello()));
    peer.learn_label(incoming_.session_key->label_in(*incoming_.proof));
    if (kind() == SocketKind::tcp) {
        resume.is_relayed = resume.is_relayed || !identity_.has_key(hello().target);
        resume.learn_addresses(hello(), socket_.far_end(), std::nullopt);
    }
    link_->attach(peer, socket_, incoming_.proof->offer);
    send_with_files(socket, bytes_of(answer), files);
    if (!resumes())
        resume.adopt(incoming_.session_key->for_resuming());
    races_.erase(&peer);
    if (session)
        session->on_data(incoming_.proof->private_data);
    endpoint_.open(peer, resume_point());
}

} // namespace weft
