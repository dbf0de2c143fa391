#include "cm/active_handshake.h"

#include "base/log.h"
#include "link/ip_socket.h"

namespace weft {

std::string Route::text() const
{
    return concat(name_of(first_link_on(kind)), address ? " " + address->text() : "");
}

ActiveHandshake::ActiveHandshake(PeerConnection& peer, const Route& route, Fd socket,
                                 std::function<void()> on_ready)
    : endpoint_(peer.owner), identity_(endpoint_.config().identity), peer_(peer), route_(route),
      socket_(endpoint_.links().control(), std::move(socket), EPOLLOUT, std::move(on_ready))
{}

void ActiveHandshake::advance()
{
    if (stage_ == Stage::connecting)
        greet();
    else if (stage_ == Stage::greeted)
        take_challenge();
    else
        take_welcome();
}

// If the passive side has hung up, it may have left a refusal that says why.
void ActiveHandshake::send(Bytes message, std::span<const int> files)
{
    try {
        send_with_files(socket_.fd(), message, files);
    } catch (const Error& error) {
        if (error.code() != EPIPE && error.code() != ECONNRESET)
            throw;
    }
}

void ActiveHandshake::greet()
{
    if (route_.address)
        finish_connecting(socket_.fd());
    socket_.locate_peer(route_.kind, identity_.network());
    if (peer_.state == PeerState::interrupted) {
        hello_ = identity_.greeting(HandshakeCode::hello, peer_.id.value(), peer_.context);
        hello_.flags |= Greeting::resumes;
    } else {
        hello_ =
            identity_.greeting(HandshakeCode::hello, peer_.listed.value().key(), peer_.context);
        hello_.flags |= peer_.listed->has_secret() ? 0 : Greeting::target_is_address;
    }
    socket_.watch(EPOLLIN);
    send(bytes_of(hello_));
    stage_ = Stage::greeted;
}

void ActiveHandshake::take_challenge()
{
    const std::optional<Greeting> challenge = socket_.read_greeting(HandshakeCode::challenge);
    if (!challenge)
        return;
    if (!(hello_.flags & Greeting::target_is_address) && challenge->sender != hello_.target)
        throw_refusal(HandshakeCode::wrong_endpoint);
    if (identity_.has_sent(*challenge) || challenge->sender_context != peer_.context ||
        challenge->type != identity_.type())
        throw_refusal(HandshakeCode::hello);
    challenge_ = *challenge;
    stage_ = Stage::challenged;
}

void ActiveHandshake::prove()
{
    PeerTable& peer_table = endpoint_.peer_table();
    ResumeState& resume = peer_.resume;
    if (hello_.flags & Greeting::resumes) {
        session_key_.emplace(resume.credential.value(), hello_, challenge_);
    } else {
        if (PeerTable::contradicts(peer_, challenge_.sender))
            throw_refusal(HandshakeCode::wrong_endpoint);
        const PeerConnection* other = peer_table.find_by_id(challenge_.sender, peer_.context);
        if (other && other != &peer_)
            throw Error(EISCONN, "it is ", other->label(), ", under a second address");
        if (peer_.listed->format == Name::overheard_format) {
            throw Error(EACCES,
                        "its address is from FI_SOURCE_ERR, and so leads only to the connection "
                        "that it was heard on; insert its name, or give it a port");
        }
        session_key_.emplace(identity_.credential_toward(*peer_.listed), hello_, challenge_);
        // Already now: if its welcome is lost, the peer will connect back to resume.
        peer_table.set_id(peer_, challenge_.sender);
        resume.adopt(session_key_->for_resuming());
    }

    link_.emplace(endpoint_, route_.kind, socket_.fd(), challenge_, *session_key_).offer(peer_);
    const std::vector<int> files = link_->own_files();
    if (!files.empty())
        room_for_file_ = Fd::copy_of(socket_.fd());
    const MsgSession* session = endpoint_.session();
    send(bytes_of(session_key_->sign(
             HandshakeCode::proof, {peer_.inbound.processed, ++resume.own_serial},
             link_->own_offer(), session ? session->own_data() : PrivateData{}, identity_.label())),
         files);
    stage_ = Stage::proved;
}

void ActiveHandshake::take_welcome()
{
    room_for_file_ = {};
    std::optional<Proof> welcome;
    try {
        welcome = socket_.read_proof(HandshakeCode::welcome);
    } catch (const Error& error) {
        if (error.code() == ETIME && link_)
            link_->on_unanswered(peer_);
        if (error.code() != EACCES || !((hello_.flags ^ challenge_.flags) & Greeting::has_job_key))
            throw;
        throw Error(EACCES, error.what(), ", which only ",
                    hello_.flags & Greeting::has_job_key ? "this side" : "that side", " has now");
    }
    if (!welcome)
        return;
    if (stage_ != Stage::proved || !session_key_->verifies(*welcome))
        throw Error(EACCES, "it cannot prove that it is the endpoint that was meant");
    if (MsgSession* session = endpoint_.session()) {
        session->on_data(welcome->private_data);
        if (welcome->private_data.rejects)
            return endpoint_.declare_dead(peer_, FI_ECONNREFUSED, "it has rejected the connection");
    }
    Engine::check_resumable(peer_, welcome->resume_point.processed);
    link_->on_welcome(peer_, welcome->offer);
    welcome_ = *welcome;
    stage_ = Stage::welcomed;
}

void ActiveHandshake::finish()
{
    const bool is_indirect = link_->link() != first_link_on(route_.kind);
    log::info(concat(peer_.label(), ": reached by ",
                     is_indirect ? concat(name_of(link_->link()), ", through ") : "",
                     route_.text()));
    endpoint_.peer_table().identify(peer_, challenge_, socket_.keys_of_sender(challenge_));
    peer_.learn_label(session_key_->label_in(welcome_));
    if (route_.address) {
        if (hello_.flags & Greeting::target_is_address) {
            const auto own = keys_of(challenge_, std::nullopt, socket_.far_end().is_within_host);
            peer_.resume.is_relayed = std::ranges::find(own, hello_.target) == own.end();
        }
        peer_.resume.learn_addresses(challenge_, socket_.far_end(), route_.address);
    }
    link_->attach(peer_, socket_, welcome_.offer);
    endpoint_.open(peer_, welcome_.resume_point);
}

Instant ActiveHandshake::last_heard(Instant now)
{
    if (!route_.address) // A local socket would have hung up.
        return now;
    if (!keepalive_)
        keepalive_.emplace(socket_.fd(), endpoint_.timeout());
    if (keepalive_->is_suspect(now))
        throw Error(ETIMEDOUT, "it fell silent during the handshake");
    return keepalive_->last_heard();
}

} // namespace weft
