#include "cm/peer_handshake.h"

#include "base/log.h"

namespace weft {

bool PeerHandshake::proceed()
{
    if (!call_.challenge) {
        if (const Session* session = data_path_.session();
            session && !resumes() && !session->expects(hello()))
            turn_away(Verdict::wrong_type, "it wants a listener, and this is none");
        challenge();
        ended_before_ = latest_ended();
    } else if (!is_proven()) {
        take_proof();
    }
    return is_proven() && decide();
}

PeerConnection* PeerHandshake::find_caller() const
{
    return data_path_.peer_table().find_by_id(hello().sender, hello().sender_context);
}

std::uint64_t PeerHandshake::latest_ended() const
{
    return data_path_.peer_table().latest_ended(hello().sender, hello().sender_context);
}

void PeerHandshake::take_proof()
{
    const std::optional<Proof> proof = socket_.read_proof(Verdict::proof);
    if (!proof)
        return;
    if (!resumes())
        return demand(*proof);
    const PeerConnection* known = find_caller();
    if (known && (accepts(*proof, known->resume.credential) ||
                  accepts(*proof, known->resume.earlier_credential)))
        return;
    if (!known || known->state == PeerState::unconnected)
        refuse_resumption();
    refuse_credential();
}

// A first hello may replace a connection whose welcome was lost, which then carried nothing here.
bool PeerHandshake::is_overtaken(const PeerConnection& peer) const
{
    return peer.state != PeerState::unconnected &&
           (peer.channel || resume_point().serial <= peer.resume.peers_serial ||
            (!resumes() && peer.inbound.processed > 0));
}

bool PeerHandshake::has_tried_verbs(PeerConnection& peer)
{
    if (!std::exchange(has_called_rails_, true)) {
        verbs_ = data_path_.verbs().call(peer, hello(), *call_.session_key,
                                         link() == LinkKind::tcp ? call_.proof->rails : Rails{});
    }
    return !verbs_ || verbs_->is_settled(Clock::now());
}

// When two endpoints dial each other at once, the proof from the lower id wins. That endpoint keeps
// the other's waiting rather than refuse it, in case its own dial fails after all.
bool PeerHandshake::decide()
{
    // Its sender has connected some other way and left, all since the challenge. To welcome it
    // would bring back a peer that is gone. One that is still there calls again.
    if (!resumes() && latest_ended() > ended_before_) {
        send_refusal(socket_.fd(), Verdict::already_connected);
        return true;
    }
    PeerTable& peer_table = data_path_.peer_table();
    PeerConnection* peer =
        resumes() ? find_caller() : &peer_table.admit(hello(), socket_.keys_of_sender(hello()));
    if (peer && !is_overtaken(*peer)) {
        const ConnectRace* dial = dialler_.find(*peer);
        if (dial && dial->has_proved() &&
            std::pair{identity_.id(), identity_.context()} <
                std::pair{hello().sender, hello().sender_context})
            return false;
        if (!has_tried_verbs(*peer))
            return false;
        // This takes in what has arrived, which can overtake the caller or end the peer.
        data_path_.interrupt(*peer, "it has called again");
    }
    if (!peer || peer->has_ended()) {
        send_refusal(socket_.fd(), Verdict::given_up);
    } else if (is_overtaken(*peer)) {
        send_refusal(socket_.fd(), Verdict::already_connected);
        // If the caller has given the old connection up unnoticed, this draws a reset.
        data_path_.engine().ack_now(*peer);
    } else {
        welcome_or_forget(*peer);
    }
    return true;
}

void PeerHandshake::welcome_or_forget(PeerConnection& peer)
{
    try {
        welcome(peer);
    } catch (...) {
        if (peer.state != PeerState::open)
            data_path_.detach(peer);
        if (peer.state == PeerState::unconnected && !peer.is_wanted) {
            data_path_.peer_table().set_id(peer, std::nullopt);
            data_path_.peer_table().on_left();
        }
        throw;
    }
}

// None, if the streams are to go over the socket. Throws if they cannot do that either.
Rails PeerHandshake::choose_rails(PeerConnection& peer)
{
    if (const Rails rails = verbs_ ? verbs_->rails() : Rails{}; rails != Rails{})
        return rails;
    if (const VerbsAgent::Connection failed = std::move(verbs_)) {
        if (has_hung_up(socket_.fd())) // which is why, then
            throw Error(ECONNRESET, "it hung up during the handshake");
        if (failed->has_gone_unanswered()) { // Only the caller can tell why.
            send_refusal(socket_.fd(), Verdict::unanswered);
            throw Error(ECONNABORTED, failed->fault());
        }
        peer.resume.verbs_fault = failed->fault();
    }
    try {
        data_path_.verbs().check_tcp_is_allowed(peer, hello());
    } catch (const Error& error) {
        data_path_.verbs().tell(concat(peer.label(), ": is turned away: ", error.what()));
        send_refusal(socket_.fd(), Verdict::no_link);
        throw Error(ECONNABORTED, error.what());
    }
    return {};
}

void PeerHandshake::welcome(PeerConnection& peer)
{
    Engine::check_resumable(peer, resume_point().processed);
    ResumeState& resume = peer.resume;
    const int socket = socket_.fd();
    const Rails rails = link() == LinkKind::tcp ? choose_rails(peer) : Rails{};
    const Proof answer =
        call_.session_key->sign(Verdict::welcome, {peer.inbound.processed, ++resume.own_serial},
                                rails, data_path_.own_note());
    log::info(concat(peer.label(), ": called on ", name_of(verbs_ ? LinkKind::verbs : link())));
    if (peer.state == PeerState::unconnected)
        data_path_.peer_table().identify(peer, hello(), socket_.keys_of_sender(hello()));
    std::vector<int> files;
    if (link() == LinkKind::shm) {
        data_path_.attach_shm(peer, socket_.release(), shm::Side::answerer, socket_.file(1),
                              socket_.file(0));
        files = {data_path_.home_file().get()};
    } else {
        resume.is_relayed = resume.is_relayed || !identity_.has_key(hello().target);
        resume.learn_addresses(hello(), socket_.far_end(), std::nullopt);
        if (verbs_)
            data_path_.attach_verbs(peer, socket_.release(), std::move(verbs_), rails);
        else
            data_path_.attach_tcp(peer, socket_.release());
    }
    send_with_files(socket, bytes_of(answer), files);
    if (!resumes())
        resume.adopt(call_.session_key->for_resuming());
    dialler_.cancel(peer);
    data_path_.on_note(call_.proof->note);
    data_path_.open(peer, resume_point());
}

} // namespace weft
