// How a transport's contacts get their connections, and lose them.
#include "api/transport.h"
#include "base/log.h"

namespace weft {
namespace {

// An endpoint's stream to itself is handed straight back to its engine.
constexpr LinkTraits self_traits{
    .is_lossless = true, .copy_max = inject_size, .eager_max = 64_KiB, .chunk_size = 1_MiB};

const LinkTraits& traits_of(LinkKind link)
{
    if (link == LinkKind::self)
        return self_traits;
    if (link == LinkKind::verbs)
        return verbs::traits;
    return link == LinkKind::shm ? shm::traits : tcp::traits;
}

// For a verbs connection that has broken. The peer's end breaks it too, and is no fault of verbs.
void note_verbs_fault(Contact& contact)
{
    History& history = contact.history;
    if (!contact.tether->has_hung_up())
        history.verbs_fault = contact.tether->connection().fault();
    if (history.verbs_fault.empty() && history.is_stuck())
        history.verbs_fault = "connections open, but carry no data";
}

} // namespace

void Transport::attach_shm(Contact& contact, Fd socket, shm::Side side, const Fd& rings,
                           const Fd& home)
{
    const auto on_hangup = [this, &contact] {
        contact.channel->drain_remains(engine_);
        engine_.on_disconnected(contact, "it hung up without a goodbye");
        flush(contact);
    };
    auto lifeline =
        std::make_unique<WatchedSocket>(control_sockets_, std::move(socket), EPOLLRDHUP, on_hangup);
    contact.channel =
        std::make_unique<shm::Channel>(shm_, contact, side, rings, home, lifeline->fd());
    contact.lifeline = std::move(lifeline);
    if (may_block())
        alarm_.set(); // The peer may have written before it could know.
}

void Transport::attach_tcp(Contact& contact, Fd socket)
{
    if (settings_.dscp != 0)
        mark_packets(socket.get(), settings_.dscp);
    contact.connection =
        std::make_unique<tcp::Connection>(tcp_, contact, std::move(socket), settings_.timeout);
}

void Transport::attach_verbs(Contact& contact, Fd socket, VerbsAgent::Connection connection,
                             const Rails& rails)
{
    connection->start(contact, rails);
    contact.tether = std::make_unique<Tether>(
        tethers_, contact, std::move(connection), control_sockets_, std::move(socket),
        settings_.timeout, [this, &contact] { interrupt(contact, "its connection was closed"); });
    contact.direct_path = &contact.tether->connection();
    contact.history.verbs_fault.clear();
    contact.history.late_answers = 0;
}

void Transport::open(Contact& contact, const Standing& peers)
{
    choose_full_poll_period();
    contact.is_wanted = false;
    contact.history.peers_serial = peers.serial;
    const LinkKind kind = contact.link_kind();
    if (kind == LinkKind::tcp)
        verbs_.on_opened_on_tcp(contact);
    if (contact.state == PeerState::unconnected) {
        engine_.on_connected(contact, traits_of(kind), contact.counters_on(kind, counters_));
        if (session_)
            session_->on_connected();
        return;
    }

    const Duration stuck_for =
        contact.history.note_resumption(peers.processed, contact.outbox, Clock::now());
    if (stuck_for < settings_.timeout)
        return engine_.on_resumed(contact, traits_of(kind), contact.counters_on(kind, counters_),
                                  peers.processed);
    declare_dead(contact, FI_ETIMEDOUT,
                 concat("connections to it open, but have carried no data for ", settings_.timeout,
                        " (FI_WEFT_TIMEOUT); check the path's MTU and firewalls"));
}

void Transport::detach(Contact& contact)
{
    // A peer that this side has cut off is alive, and may still be reading.
    if (contact.channel && (contact.error == FI_EIO || contact.error == FI_ENOMEM))
        contact.channel->writer().forfeit_loans();
    for (const PublishedCounters::Row& row : contact.rows) {
        if (row)
            row->state = page::Row::State::disconnected;
    }
    contact.channel.reset();
    contact.lifeline.reset();
    contact.connection.reset();
    contact.direct_path = nullptr;
    contact.tether.reset();
}

void Transport::interrupt(Contact& contact, std::string_view cause)
{
    if (contact.tether) {
        contact.tether->connection().drain();
    } else if (contact.connection) {
        tcp_.drain(*contact.connection, engine_);
        contact.connection->abort();
    } else {
        return;
    }
    engine_.on_disconnected(contact, cause);
    flush(contact);
}

Instant Transport::take_pulses(Instant now)
{
    const auto interrupt_silent = [&](Contact& contact, Instant last_heard) {
        interrupt(contact, "it fell silent");
        contact.history.last_heard = last_heard;
    };
    if (now >= next_pulses_) {
        next_pulses_ = now + tcp::patience_for(settings_.timeout) / 8;
        tcp_.for_each_suspect(now, [&](Peer& peer) {
            interrupt_silent(Contact::of(peer), Contact::of(peer).connection->last_heard());
        });
        tethers_.all.for_each([&](Tether& tether) {
            if (tether.pulse().is_suspect(now))
                interrupt_silent(Contact::of(tether.peer()), tether.pulse().last_heard());
        });
    }
    const Instant next =
        tcp_.connection_count() > 0 || !tethers_.all.empty() ? next_pulses_ : never;
    return verbs_.link() ? std::min(next, verbs_.link()->watch_ports(now)) : next;
}

void Transport::declare_dead(Contact& contact, int error, std::string_view cause)
{
    // No launcher notices this death, and MPI libraries do not show the text of an error entry.
    if (error == FI_ETIMEDOUT && !session_)
        log::notice(concat(contact.label(), ": ", cause));
    contact.is_wanted = false;
    engine_.on_dead(contact, error, cause);
    flush(contact);
}

void Transport::tend_unopen(Contact& contact)
{
    if (contact.state == PeerState::interrupted && (contact.connection || contact.tether))
        drop_broken_connection(contact);
    if (!contact.has_ended())
        return want(contact);

    engine_.settle(contact);
    if (contact.connection && contact.may_answer_goodbye) {
        StatusFrame status = Engine::status_for(contact);
        const iovec piece{&status, sizeof status};
        contact.connection->write({{&piece, 1}, sizeof status});
    }
    if (contact.tether && contact.is_stream_whole)
        contact.tether->answer_goodbye();
    detach(contact);
    if (!std::exchange(contact.has_left, true))
        on_ended(contact);
}

void Transport::on_ended(Contact& contact)
{
    contact.is_wanted = false;
    if (session_)
        session_->on_ended(contact.error, concat(contact.label(), ": ", contact.cause));
    // With no connection of its own, the contact for the whole endpoint would never find out.
    if (Contact& head = *contact.head; head.state == PeerState::unconnected && !head.is_self)
        engine_.end_like(head, contact);
    if (contact.state == PeerState::failed)
        log::warn(concat(contact.label(), ": ", contact.cause));
    directory_.on_left();
    if (session_ || directory_.has_many_leavers())
        alarm_.summon();
}

void Transport::drop_broken_connection(Contact& contact)
{
    if (contact.tether)
        note_verbs_fault(contact);
    if (contact.connection && contact.connection->is_beyond_repair()) {
        engine_.on_dead(contact, FI_EFAULT, "a buffer for a transfer with it is not valid memory");
    } else if (contact.said_goodbye && contact.is_all_delivered()) {
        engine_.on_dead(contact, FI_ESHUTDOWN, "this endpoint has closed");
    } else {
        log::info(concat(contact.label(), ": reconnecting (", contact.cause, ")"));
    }
    contact.history.last_heard = Clock::now();
    detach(contact);
}

void Transport::want(Contact& contact)
{
    if (contact.is_wanted)
        return;
    wanted_.push_back(&contact);
    contact.is_wanted = true;
    alarm_.summon();
}

} // namespace weft
