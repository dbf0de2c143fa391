#include "api/visitor.h"

#include "base/log.h"

namespace weft {

bool Visitor::proceed()
{
    if (!call_.challenge) {
        if (const Session* session = transport_.session();
            session && !resumes() && !session->expects(hello()))
            turn_away(Verdict::wrong_type, "it wants a listener, and this is none");
        challenge();
        ended_before_ = latest_ended();
    } else if (!is_proven()) {
        take_proof();
    }
    return is_proven() && decide();
}

Contact* Visitor::find_caller() const
{
    return transport_.directory().find_by_id(hello().sender, hello().sender_context);
}

std::uint64_t Visitor::latest_ended() const
{
    return transport_.directory().latest_ended(hello().sender, hello().sender_context);
}

void Visitor::take_proof()
{
    const std::optional<Proof> proof = socket_.read_proof(Verdict::proof);
    if (!proof)
        return;
    if (!resumes())
        return demand(*proof);
    const Contact* known = find_caller();
    if (known && (accepts(*proof, known->history.credential) ||
                  accepts(*proof, known->history.earlier_credential)))
        return;
    if (!known || known->state == PeerState::unconnected)
        refuse_resumption();
    refuse_credential();
}

// A first hello may replace a connection whose welcome was lost, which then carried nothing here.
bool Visitor::is_overtaken(const Contact& contact) const
{
    return contact.state != PeerState::unconnected &&
           (contact.channel || standing().serial <= contact.history.peers_serial ||
            (!resumes() && contact.inbound.processed > 0));
}

bool Visitor::has_tried_verbs(Contact& contact)
{
    if (!std::exchange(has_called_rails_, true)) {
        verbs_ = transport_.verbs().call(contact, hello(), *call_.pact,
                                         link() == LinkKind::tcp ? call_.proof->rails : Rails{});
    }
    return !verbs_ || verbs_->is_settled(Clock::now());
}

// When two endpoints dial each other at once, the proof from the lower id wins. That endpoint keeps
// the other's waiting rather than refuse it, in case its own dial fails after all.
bool Visitor::decide()
{
    // Its sender has connected some other way and left, all since the challenge. To welcome it
    // would bring back a peer that is gone. One that is still there calls again.
    if (!resumes() && latest_ended() > ended_before_) {
        send_refusal(socket_.fd(), Verdict::already_connected);
        return true;
    }
    Directory& directory = transport_.directory();
    Contact* contact =
        resumes() ? find_caller() : &directory.admit(hello(), socket_.keys_of_sender(hello()));
    if (contact && !is_overtaken(*contact)) {
        const Dial* dial = dialler_.find(*contact);
        if (dial && dial->has_proved() &&
            std::pair{identity_.id(), identity_.context()} <
                std::pair{hello().sender, hello().sender_context})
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
        transport_.verbs().check_tcp_is_allowed(contact, hello());
    } catch (const Error& error) {
        transport_.verbs().tell(concat(contact.label(), ": is turned away: ", error.what()));
        send_refusal(socket_.fd(), Verdict::no_link);
        throw Error(ECONNABORTED, error.what());
    }
    return {};
}

void Visitor::welcome(Contact& contact)
{
    Engine::check_resumable(contact, standing().processed);
    History& history = contact.history;
    const int socket = socket_.fd();
    const Rails rails = link() == LinkKind::tcp ? choose_rails(contact) : Rails{};
    const Proof answer =
        call_.pact->sign(Verdict::welcome, {contact.inbound.processed, ++history.own_serial}, rails,
                         transport_.own_note());
    log::info(concat(contact.label(), ": called on ", name_of(verbs_ ? LinkKind::verbs : link())));
    if (contact.state == PeerState::unconnected)
        transport_.directory().identify(contact, hello(), socket_.keys_of_sender(hello()));
    std::vector<int> files;
    if (link() == LinkKind::shm) {
        transport_.attach_shm(contact, socket_.release(), shm::Side::answerer, socket_.file(1),
                              socket_.file(0));
        files = {transport_.home_file().get()};
    } else {
        history.is_relayed = history.is_relayed || !identity_.has_key(hello().target);
        history.learn_addresses(hello(), socket_.far_end(), std::nullopt);
        if (verbs_)
            transport_.attach_verbs(contact, socket_.release(), std::move(verbs_), rails);
        else
            transport_.attach_tcp(contact, socket_.release());
    }
    send_with_files(socket, bytes_of(answer), files);
    if (!resumes())
        history.adopt(call_.pact->for_resuming());
    dialler_.cancel(contact);
    transport_.on_note(call_.proof->note);
    transport_.open(contact, standing());
}

} // namespace weft
