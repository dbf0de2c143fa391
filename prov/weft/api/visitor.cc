#include "api/visitor.h"

#include "base/log.h"
#include "link/shm/meeting.h"

namespace weft {

std::atomic<std::size_t> Visitor::in_process{0};
const Uninherited Visitor::none_in_children{[] { in_process = 0; }};

void send_refusal(int socket, Verdict refusal) noexcept
{
    const Preamble message{.verdict = refusal};
    send(socket, &message, sizeof message, MSG_NOSIGNAL);
}

Visitor::Visitor(Transport& transport, const Identity& identity, Dialler& dialler, LinkKind link,
                 Fd socket, std::function<void()> on_ready)
    : transport_(transport), identity_(identity), dialler_(dialler), link_(link),
      socket_(transport.control_sockets(), std::move(socket), EPOLLIN, std::move(on_ready))
{
    if (link == LinkKind::shm)
        shm::check_same_user(socket_.fd());
    socket_.locate_peer(link);
    ++in_process;
}

void Visitor::turn_away(Verdict refusal, std::string_view cause) const
{
    send_refusal(socket_.fd(), refusal);
    throw Error(EPROTO, cause);
}

bool Visitor::advance()
{
    try {
        if (!hello_)
            take_hello();
        else if (!is_proven())
            take_proof();
        return is_proven() && decide();
    } catch (const Error& error) {
        if (error.code() == EPROTONOSUPPORT)
            send_refusal(socket_.fd(), Verdict::wrong_version);
        else if (is_shortage(error.code()))
            send_refusal(socket_.fd(), Verdict::exhausted);
        throw;
    }
}

void Visitor::take_hello()
{
    hello_ = socket_.read_greeting(Verdict::hello);
    if (!hello_)
        return;
    if (!identity_.is_meant_by(*hello_, link_))
        turn_away(Verdict::wrong_endpoint, "it wants another endpoint");
    challenge_ = identity_.greeting(Verdict::challenge, hello_->sender);
    send_with_files(socket_.fd(), bytes_of(challenge_), {});
}

bool Visitor::accepts(const Proof& proof, const std::optional<Credential>& credential)
{
    return credential && pact_.emplace(*credential, *hello_, challenge_).verifies(proof);
}

void Visitor::take_proof()
{
    const std::optional<Proof> proof = socket_.read_proof(Verdict::proof);
    if (!proof)
        return;
    const Contact* known = resumes() ? transport_.directory().find_by_id(hello_->sender) : nullptr;
    const bool is_admitted = resumes()
                                 ? known && (accepts(*proof, known->history.credential) ||
                                             accepts(*proof, known->history.earlier_credential))
                                 : accepts(*proof, identity_.credential_asked_of(*hello_));
    if (!is_admitted && resumes() && (!known || known->state == PeerState::unconnected))
        turn_away(Verdict::given_up, "it wants to resume a connection that is over");
    if (!is_admitted)
        turn_away(Verdict::not_admitted, "it has another key, or not this endpoint's name");
    standing_ = proof->standing;
    if (link_ == LinkKind::tcp)
        rails_ = proof->rails;
    socket_.pause();
}

// A first hello may replace a connection whose welcome was lost, which then carried nothing here.
bool Visitor::is_overtaken(const Contact& contact) const
{
    return contact.state != PeerState::unconnected &&
           (contact.channel || standing_->serial <= contact.history.peers_serial ||
            (!resumes() && contact.inbound.processed > 0));
}

bool Visitor::has_tried_verbs(Contact& contact)
{
    if (!verbs_)
        verbs_ = transport_.verbs().call(contact, *hello_, *pact_, std::exchange(rails_, {}));
    return !verbs_ || verbs_->is_settled(Clock::now());
}

// When two endpoints dial each other at once, the proof from the lower id wins. That endpoint keeps
// the other's waiting rather than refuse it, in case its own dial fails after all.
bool Visitor::decide()
{
    Directory& directory = transport_.directory();
    Contact* contact = resumes() ? directory.find_by_id(hello_->sender)
                                 : &directory.admit(*hello_, socket_.keys_of_sender(*hello_));
    if (contact && !is_overtaken(*contact)) {
        const Dial* dial = dialler_.find(*contact);
        if (dial && dial->has_proved() && identity_.id() < hello_->sender)
            return false;
        if (!has_tried_verbs(*contact))
            return false;
        // This takes in what has arrived, which can overtake the caller or end the contact.
        transport_.interrupt(*contact, "it has called again");
    }
    if (!contact || contact->has_ended()) {
        send_refusal(socket_.fd(), Verdict::given_up);
    } else if (is_overtaken(*contact)) {
        send_refusal(socket_.fd(), Verdict::already_connected);
        // If the caller has given the old connection up unnoticed, this draws a reset.
        transport_.engine().confirm(*contact);
    } else {
        welcome_or_forget(*contact);
    }
    return true;
}

void Visitor::welcome_or_forget(Contact& contact)
{
    try {
        welcome(contact);
    } catch (...) {
        if (contact.state != PeerState::open)
            transport_.detach(contact);
        if (contact.state == PeerState::unconnected && !contact.is_wanted) {
            transport_.directory().set_id(contact, std::nullopt);
            transport_.directory().on_left();
        }
        throw;
    }
}

// None, if the streams are to go over the socket. Throws if they cannot do that either.
Rails Visitor::choose_rails(Contact& contact)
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
        contact.history.verbs_fault = failed->fault();
    }
    try {
        transport_.verbs().check_tcp_is_allowed(contact, *hello_);
    } catch (const Error& error) {
        transport_.verbs().tell(concat(contact.label(), ": is turned away: ", error.what()));
        send_refusal(socket_.fd(), Verdict::no_link);
        throw Error(ECONNABORTED, error.what());
    }
    return {};
}

void Visitor::welcome(Contact& contact)
{
    Engine::check_resumable(contact, standing_->processed);
    History& history = contact.history;
    const int socket = socket_.fd();
    const Rails rails = link_ == LinkKind::tcp ? choose_rails(contact) : Rails{};
    const Proof answer =
        pact_->sign(Verdict::welcome, {contact.inbound.processed, ++history.own_serial}, rails);
    log::info(concat(contact.label(), ": called on ", name_of(verbs_ ? LinkKind::verbs : link_)));
    if (contact.state == PeerState::unconnected)
        transport_.directory().identify(contact, socket_.keys_of_sender(*hello_));
    std::vector<int> files;
    if (link_ == LinkKind::shm) {
        transport_.attach_shm(contact, socket_.release(), shm::Side::answerer, socket_.file(1),
                              socket_.file(0));
        files = {transport_.home_file().get()};
    } else {
        history.is_relayed = history.is_relayed || !identity_.has_key(hello_->target);
        history.learn_addresses(*hello_, socket_.far_end(), std::nullopt);
        if (verbs_)
            transport_.attach_verbs(contact, socket_.release(), std::move(verbs_), rails);
        else
            transport_.attach_tcp(contact, socket_.release());
    }
    send_with_files(socket, bytes_of(answer), files);
    if (!resumes())
        history.adopt(pact_->for_resuming());
    dialler_.cancel(contact);
    transport_.open(contact, *standing_);
}

} // namespace weft
