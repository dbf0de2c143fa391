#include "api/connector.h"

#include <algorithm>

#include "api/visitor.h"
#include "base/backoff.h"
#include "base/log.h"

namespace weft {
namespace {

StreamPosition bytes_moved(const std::list<Contact>& contacts, std::size_t count)
{
    StreamPosition sum = 0;
    std::for_each_n(contacts.begin(), count, [&](const Contact& contact) {
        sum += contact.outbox.sent() + contact.inbound.processed;
    });
    return sum;
}

} // namespace

Connector::Connector(Transport& transport, Identity& identity, const Settings& settings)
    : transport_(transport), timeout_(settings.timeout), dialler_(transport, identity, settings),
      answerer_(
          transport.control_sockets(), identity.take_listeners(),
          [this, &identity](Call call, std::function<void()> on_ready) {
              return std::make_unique<Visitor>(transport_, identity, dialler_, std::move(call),
                                               std::move(on_ready));
          },
          transport.counters(), settings.timeout)
{}

Instant Connector::serve(Instant now)
{
    const Instant next = make_connections(now);
    if (transport_.directory().has_many_leavers())
        transport_.directory().forget_leavers();
    return next;
}

Instant Connector::make_connections(Instant now)
{
    WatchedSocket::handle_ready(transport_.control_sockets());
    // First the answerer: a caller that is kept waiting can save a dial that has just failed.
    answerer_.advance(now);
    const Instant next_pulse = transport_.take_pulses(now);
    return std::min({watch_session(now), dialler_.advance(now), answerer_.next_due(), next_pulse,
                     transport_.review_backlog(now)});
}

// A listener that is alive may still never get round to a request.
Instant Connector::watch_session(Instant now)
{
    const Session* session = transport_.session();
    if (!session)
        return never;
    Contact& peer = transport_.directory().contacts().front();
    if (peer.has_ended())
        return mourn(peer, now);
    if (now >= session->deadline()) {
        const Dial* dial = dialler_.find(peer);
        transport_.declare_dead(peer, FI_ETIMEDOUT,
                                concat("no connection has come about in ", timeout_,
                                       " (FI_WEFT_TIMEOUT)",
                                       dial ? concat(" (", dial->describe(), ")") : ""));
    }
    return session->deadline();
}

// A peer with several connections closes them in turn. What it sent before on the others should be
// read ahead of the errors of this one's receives.
Instant Connector::mourn(Contact& peer, Instant now)
{
    constexpr std::chrono::milliseconds grace{100};
    if (peer.fails_receives)
        return never;
    receives_fail_at_ = std::min(receives_fail_at_, now + grace);
    if (now < receives_fail_at_)
        return receives_fail_at_;
    transport_.engine().fail_receives(peer);
    return never;
}

void Connector::close()
{
    Engine& engine = transport_.engine();
    std::list<Contact>& contacts = transport_.directory().contacts();
    engine.close();
    std::vector<Contact*> owed;
    for (Contact& contact : contacts) {
        if (contact.is_self)
            engine.abandon(contact);
        engine.take_leave(contact);
        if (!contact.has_ended() && contact.has_undelivered())
            owed.push_back(&contact);
    }

    const std::size_t first_contacts = contacts.size();
    StreamPosition last_moved = 0;
    Backoff backoff;
    for (Instant deadline = Clock::now() + timeout_;;) {
        const Instant now = Clock::now();
        make_connections(now);
        if (transport_.progress())
            backoff = {};
        // Later callers are seen out too, but must not keep the wait going.
        const StreamPosition moved = bytes_moved(contacts, first_contacts);
        if (std::exchange(last_moved, moved) != moved)
            deadline = now + timeout_;
        const auto remaining = std::count_if(contacts.begin(), contacts.end(),
                                             [&](Contact& contact) { return !see_out(contact); });
        if (remaining == 0 || now >= deadline)
            break;
        backoff.pause();
    }

    for (Contact* contact : owed) {
        if (contact->state == PeerState::failed)
            log::notice(concat(contact->label(), ": may have missed messages: ", contact->cause));
    }
    for (Contact& contact : contacts)
        complain_about(contact);
}

// Returns whether there is nothing more to do for the contact.
bool Connector::see_out(Contact& contact)
{
    if (contact.state == PeerState::unconnected && !contact.has_undelivered() &&
        !contact.has_incomplete())
        return true; // At most a query has asked for it.
    if (contact.state != PeerState::open)
        return !contact.is_wanted && contact.state != PeerState::interrupted;
    if (!contact.said_goodbye || contact.outbox.unsent() > 0)
        return false;
    // A local peer's ring stays mapped, and so does this endpoint's pool, which must therefore not
    // be written again: the channel is kept to the end.
    if (!contact.connection && !contact.tether)
        return true;
    if (contact.connection &&
        !contact.history.is_relayed) // Some proxies would end the opposite direction too.
        contact.connection->finish();
    if (!contact.is_all_delivered())
        return false;
    transport_.engine().abandon(contact);
    transport_.detach(contact);
    return true;
}

void Connector::complain_about(Contact& contact)
{
    if (see_out(contact))
        return;
    const Dial* dial = dialler_.find(contact);
    const std::string cause =
        dial ? concat("it cannot be reached (", dial->describe(), ")") : "it takes no more data";
    log::notice(concat(contact.label(), ": close gives up after ", timeout_, " (FI_WEFT_TIMEOUT): ",
                       cause, "; what was last sent to it is not delivered"));
}

} // namespace weft
