#include "api/attempt.h"

#include "base/log.h"
#include "link/tcp/meeting.h"

namespace weft {

std::string Route::text() const
{
    return address ? concat(name_of(link), " ", address->text()) : std::string{name_of(link)};
}

Attempt::Attempt(Transport& transport, const Identity& identity, Contact& contact,
                 const Route& route, Fd socket, std::function<void()> on_ready)
    : transport_(transport), identity_(identity), contact_(contact), route_(route),
      socket_(transport.control_sockets(), std::move(socket), EPOLLOUT, std::move(on_ready))
{}

void Attempt::advance()
{
    if (stage_ == Stage::connecting)
        greet();
    else if (stage_ == Stage::greeted)
        take_challenge();
    else
        take_welcome();
}

// If the answerer has hung up, it may have left a refusal that says why.
void Attempt::send(Bytes message, std::span<const int> files)
{
    try {
        send_with_files(socket_.fd(), message, files);
    } catch (const Error& error) {
        if (error.code() != EPIPE && error.code() != ECONNRESET)
            throw;
    }
}

void Attempt::greet()
{
    if (route_.link == LinkKind::tcp)
        tcp::finish_connecting(socket_.fd());
    socket_.locate_peer(route_.link);
    if (contact_.state == PeerState::interrupted) {
        hello_ = identity_.greeting(Verdict::hello, contact_.id.value(), contact_.context);
        hello_.flags |= Greeting::resumes;
    } else {
        hello_ =
            identity_.greeting(Verdict::hello, contact_.listed.value().key(), contact_.context);
        hello_.flags |= contact_.listed->has_secret() ? 0 : Greeting::target_is_address;
    }
    socket_.watch(EPOLLIN);
    send(bytes_of(hello_));
    stage_ = Stage::greeted;
}

void Attempt::take_challenge()
{
    const std::optional<Greeting> challenge = socket_.read_greeting(Verdict::challenge);
    if (!challenge)
        return;
    if (!(hello_.flags & Greeting::target_is_address) && challenge->sender != hello_.target)
        throw_refusal(Verdict::wrong_endpoint);
    if (identity_.has_sent(*challenge) || challenge->sender_context != contact_.context ||
        challenge->type != identity_.type())
        throw_refusal(Verdict::hello);
    challenge_ = *challenge;
    stage_ = Stage::challenged;
}

void Attempt::prove()
{
    Directory& directory = transport_.directory();
    History& history = contact_.history;
    if (hello_.flags & Greeting::resumes) {
        pact_.emplace(history.credential.value(), hello_, challenge_);
    } else {
        if (Directory::contradicts(contact_, challenge_.sender))
            throw_refusal(Verdict::wrong_endpoint);
        const Contact* other = directory.find_by_id(challenge_.sender, contact_.context);
        if (other && other != &contact_)
            throw Error(EISCONN, "it is ", other->label(), ", under a second address");
        if (contact_.listed->format == Name::overheard_format) {
            throw Error(EACCES,
                        "its address is from FI_SOURCE_ERR, and so leads only to the connection "
                        "that it was heard on; insert its name, or give it a port");
        }
        pact_.emplace(identity_.credential_toward(*contact_.listed), hello_, challenge_);
        // Already now: if its welcome is lost, the peer will call back to resume.
        directory.set_id(contact_, challenge_.sender);
        history.adopt(pact_->for_resuming());
    }

    std::vector<int> files;
    Rails rails{};
    if (route_.link == LinkKind::shm) {
        rings_ = shm::Link::make_rings_file();
        room_for_home_ = Fd::copy_of(rings_.get());
        files = {transport_.home_file().get(), rings_.get()};
    } else if (verbs_ = transport_.verbs().expect(contact_, challenge_, *pact_); verbs_) {
        rails = transport_.verbs().link()->rails();
    } else {
        transport_.verbs().check_tcp_is_allowed(contact_, challenge_);
    }
    send(bytes_of(pact_->sign(Verdict::proof, {contact_.inbound.processed, ++history.own_serial},
                              rails, transport_.own_note())),
         files);
    stage_ = Stage::proved;
}

void Attempt::take_welcome()
{
    room_for_home_ = {};
    std::optional<Proof> welcome;
    try {
        welcome = socket_.read_proof(Verdict::welcome);
    } catch (const Error& error) {
        if (error.code() == ETIME && verbs_) {
            VerbsAgent::on_unanswered(contact_, *verbs_);
            if (!contact_.history.verbs_fault.empty())
                transport_.verbs().check_tcp_is_allowed(contact_, challenge_);
        }
        if (error.code() != EACCES || !((hello_.flags ^ challenge_.flags) & Greeting::has_job_key))
            throw;
        throw Error(EACCES, error.what(), ", which only ",
                    hello_.flags & Greeting::has_job_key ? "this side" : "that side", " has now");
    }
    if (!welcome)
        return;
    if (stage_ != Stage::proved || !pact_->verifies(*welcome))
        throw Error(EACCES, "it cannot prove that it is the endpoint that was meant");
    transport_.on_note(welcome->note);
    if (welcome->note.rejects && transport_.session())
        return transport_.declare_dead(contact_, FI_ECONNREFUSED, "it has rejected the connection");
    Engine::check_resumable(contact_, welcome->standing.processed);
    if (welcome->rails == Rails{})
        verbs_.reset();
    if (route_.link == LinkKind::tcp && !verbs_)
        transport_.verbs().check_tcp_is_allowed(contact_, challenge_);
    connected_rails_ = welcome->rails;
    peers_standing_ = welcome->standing;
    stage_ = Stage::welcomed;
}

void Attempt::finish()
{
    log::info(
        concat(contact_.label(), ": reached by ", verbs_ ? "verbs, through " : "", route_.text()));
    transport_.directory().identify(contact_, challenge_, socket_.keys_of_sender(challenge_));
    if (route_.link == LinkKind::shm) {
        transport_.attach_shm(contact_, socket_.release(), shm::Side::dialler, rings_,
                              socket_.file(0));
    } else {
        if (hello_.flags & Greeting::target_is_address) {
            const auto own = keys_of(challenge_, std::nullopt, socket_.far_end().is_within_host);
            contact_.history.is_relayed =
                std::find(own.begin(), own.end(), hello_.target) == own.end();
        }
        contact_.history.learn_addresses(challenge_, socket_.far_end(), route_.address);
        if (verbs_)
            transport_.attach_verbs(contact_, socket_.release(), std::move(verbs_),
                                    connected_rails_);
        else
            transport_.attach_tcp(contact_, socket_.release());
    }
    transport_.open(contact_, peers_standing_);
}

Instant Attempt::take_pulse(Instant now, Duration timeout)
{
    if (route_.link == LinkKind::shm) // It would have hung up.
        return now;
    if (!pulse_)
        pulse_.emplace(socket_.fd(), timeout);
    if (pulse_->is_suspect(now))
        throw Error(ETIMEDOUT, "it fell silent during the handshake");
    return pulse_->last_heard();
}

} // namespace weft
