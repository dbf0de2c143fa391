#include "cm/active_handshake.h"

#include "base/log.h"
#include "link/tcp/meeting.h"

namespace weft {

std::string Route::text() const
{
    return address ? concat(name_of(link), " ", address->text()) : std::string{name_of(link)};
}

ActiveHandshake::ActiveHandshake(DataPath& data_path, const Identity& identity,
                                 PeerConnection& peer, const Route& route, Fd socket,
                                 std::function<void()> on_ready)
    : data_path_(data_path), identity_(identity), peer_(peer), route_(route),
      socket_(data_path.control_sockets(), std::move(socket), EPOLLOUT, std::move(on_ready))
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

// If the answerer has hung up, it may have left a refusal that says why.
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
    if (route_.link == LinkKind::tcp)
        tcp::finish_connecting(socket_.fd());
    socket_.locate_peer(route_.link);
    if (peer_.state == PeerState::interrupted) {
        hello_ = identity_.greeting(Verdict::hello, peer_.id.value(), peer_.context);
        hello_.flags |= Greeting::resumes;
    } else {
        hello_ = identity_.greeting(Verdict::hello, peer_.listed.value().key(), peer_.context);
        hello_.flags |= peer_.listed->has_secret() ? 0 : Greeting::target_is_address;
    }
    socket_.watch(EPOLLIN);
    send(bytes_of(hello_));
    stage_ = Stage::greeted;
}

void ActiveHandshake::take_challenge()
{
    const std::optional<Greeting> challenge = socket_.read_greeting(Verdict::challenge);
    if (!challenge)
        return;
    if (!(hello_.flags & Greeting::target_is_address) && challenge->sender != hello_.target)
        throw_refusal(Verdict::wrong_endpoint);
    if (identity_.has_sent(*challenge) || challenge->sender_context != peer_.context ||
        challenge->type != identity_.type())
        throw_refusal(Verdict::hello);
    challenge_ = *challenge;
    stage_ = Stage::challenged;
}

void ActiveHandshake::prove()
{
    PeerTable& peer_table = data_path_.peer_table();
    ResumeState& resume = peer_.resume;
    if (hello_.flags & Greeting::resumes) {
        session_key_.emplace(resume.credential.value(), hello_, challenge_);
    } else {
        if (PeerTable::contradicts(peer_, challenge_.sender))
            throw_refusal(Verdict::wrong_endpoint);
        const PeerConnection* other = peer_table.find_by_id(challenge_.sender, peer_.context);
        if (other && other != &peer_)
            throw Error(EISCONN, "it is ", other->label(), ", under a second address");
        if (peer_.listed->format == Name::overheard_format) {
            throw Error(EACCES,
                        "its address is from FI_SOURCE_ERR, and so leads only to the connection "
                        "that it was heard on; insert its name, or give it a port");
        }
        session_key_.emplace(identity_.credential_toward(*peer_.listed), hello_, challenge_);
        // Already now: if its welcome is lost, the peer will call back to resume.
        peer_table.set_id(peer_, challenge_.sender);
        resume.adopt(session_key_->for_resuming());
    }

    std::vector<int> files;
    Rails rails{};
    if (route_.link == LinkKind::shm) {
        rings_ = shm::Link::make_rings_file();
        room_for_home_ = Fd::copy_of(rings_.get());
        files = {data_path_.home_file().get(), rings_.get()};
    } else if (verbs_ = data_path_.verbs().expect(peer_, challenge_, *session_key_); verbs_) {
        rails = data_path_.verbs().link()->rails();
    } else {
        data_path_.verbs().check_tcp_is_allowed(peer_, challenge_);
    }
    send(bytes_of(session_key_->sign(Verdict::proof, {peer_.inbound.processed, ++resume.own_serial},
                                     rails, data_path_.own_note())),
         files);
    stage_ = Stage::proved;
}

void ActiveHandshake::take_welcome()
{
    room_for_home_ = {};
    std::optional<Proof> welcome;
    try {
        welcome = socket_.read_proof(Verdict::welcome);
    } catch (const Error& error) {
        if (error.code() == ETIME && verbs_) {
            VerbsAgent::on_unanswered(peer_, *verbs_);
            if (!peer_.resume.verbs_fault.empty())
                data_path_.verbs().check_tcp_is_allowed(peer_, challenge_);
        }
        if (error.code() != EACCES || !((hello_.flags ^ challenge_.flags) & Greeting::has_job_key))
            throw;
        throw Error(EACCES, error.what(), ", which only ",
                    hello_.flags & Greeting::has_job_key ? "this side" : "that side", " has now");
    }
    if (!welcome)
        return;
    if (stage_ != Stage::proved || !session_key_->verifies(*welcome))
        throw Error(EACCES, "it cannot prove that it is the endpoint that was meant");
    data_path_.on_note(welcome->note);
    if (welcome->note.rejects && data_path_.session())
        return data_path_.declare_dead(peer_, FI_ECONNREFUSED, "it has rejected the connection");
    Engine::check_resumable(peer_, welcome->resume_point.processed);
    if (welcome->rails == Rails{})
        verbs_.reset();
    if (route_.link == LinkKind::tcp && !verbs_)
        data_path_.verbs().check_tcp_is_allowed(peer_, challenge_);
    connected_rails_ = welcome->rails;
    peers_resume_point_ = welcome->resume_point;
    stage_ = Stage::welcomed;
}

void ActiveHandshake::finish()
{
    log::info(
        concat(peer_.label(), ": reached by ", verbs_ ? "verbs, through " : "", route_.text()));
    data_path_.peer_table().identify(peer_, challenge_, socket_.keys_of_sender(challenge_));
    if (route_.link == LinkKind::shm) {
        data_path_.attach_shm(peer_, socket_.release(), shm::Side::dialler, rings_,
                              socket_.file(0));
    } else {
        if (hello_.flags & Greeting::target_is_address) {
            const auto own = keys_of(challenge_, std::nullopt, socket_.far_end().is_within_host);
            peer_.resume.is_relayed = std::find(own.begin(), own.end(), hello_.target) == own.end();
        }
        peer_.resume.learn_addresses(challenge_, socket_.far_end(), route_.address);
        if (verbs_)
            data_path_.attach_verbs(peer_, socket_.release(), std::move(verbs_), connected_rails_);
        else
            data_path_.attach_tcp(peer_, socket_.release());
    }
    data_path_.open(peer_, peers_resume_point_);
}

Instant ActiveHandshake::take_keepalive(Instant now, Duration timeout)
{
    if (route_.link == LinkKind::shm) // It would have hung up.
        return now;
    if (!keepalive_)
        keepalive_.emplace(socket_.fd(), timeout);
    if (keepalive_->is_suspect(now))
        throw Error(ETIMEDOUT, "it fell silent during the handshake");
    return keepalive_->last_heard();
}

} // namespace weft
