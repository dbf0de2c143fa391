// How a data path's peers get their connections, and lose them.
#include "base/log.h"
#include "worker/data_path.h"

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
void note_verbs_fault(PeerConnection& peer)
{
    ResumeState& resume = peer.resume;
    if (!peer.oob->has_hung_up())
        resume.verbs_fault = peer.oob->connection().fault();
    if (resume.verbs_fault.empty() && resume.is_stuck())
        resume.verbs_fault = "connections open, but carry no data";
}

} // namespace

void DataPath::attach_shm(PeerConnection& peer, Fd socket, shm::Side side, const Fd& rings,
                          const Fd& home)
{
    const auto on_hangup = [this, &peer] {
        peer.channel->drain_remains(engine_);
        engine_.on_disconnected(peer, "it hung up without a goodbye");
        flush(peer);
    };
    auto lifeline =
        std::make_unique<WatchedSocket>(control_sockets_, std::move(socket), EPOLLRDHUP, on_hangup);
    peer.channel = std::make_unique<shm::Channel>(shm_, peer, side, rings, home, lifeline->fd());
    peer.lifeline = std::move(lifeline);
    if (may_block())
        alarm_.set(); // The peer may have written before it could know.
}

void DataPath::attach_tcp(PeerConnection& peer, Fd socket)
{
    if (settings_.dscp != 0)
        mark_packets(socket.get(), settings_.dscp);
    peer.connection =
        std::make_unique<tcp::Connection>(tcp_, peer, std::move(socket), settings_.timeout);
}

void DataPath::attach_verbs(PeerConnection& peer, Fd socket, VerbsAgent::Connection connection,
                            const Rails& rails)
{
    connection->start(peer, rails);
    peer.oob = std::make_unique<OobChannel>(
        oobs_, peer, std::move(connection), control_sockets_, std::move(socket), settings_.timeout,
        [this, &peer] { interrupt(peer, "its connection was closed"); });
    peer.direct_path = &peer.oob->connection();
    peer.resume.verbs_fault.clear();
    peer.resume.late_answers = 0;
}

void DataPath::open(PeerConnection& peer, const ResumePoint& peers)
{
    choose_full_poll_period();
    peer.is_wanted = false;
    peer.resume.peers_serial = peers.serial;
    const LinkKind kind = peer.link_kind();
    if (kind == LinkKind::tcp)
        verbs_.on_opened_on_tcp(peer);
    if (peer.state == PeerState::unconnected) {
        engine_.on_connected(peer, traits_of(kind), peer.counters_on(kind, counters_));
        if (session_)
            session_->on_connected();
        return;
    }

    const Duration stuck_for =
        peer.resume.note_resumption(peers.processed, peer.outbox, Clock::now());
    if (stuck_for < settings_.timeout)
        return engine_.on_resumed(peer, traits_of(kind), peer.counters_on(kind, counters_),
                                  peers.processed);
    declare_dead(peer, FI_ETIMEDOUT,
                 concat("connections to it open, but have carried no data for ", settings_.timeout,
                        " (FI_WEFT_TIMEOUT); check the path's MTU and firewalls"));
}

void DataPath::detach(PeerConnection& peer)
{
    // A peer that this side has cut off is alive, and may still be reading.
    if (peer.channel && (peer.error == FI_EIO || peer.error == FI_ENOMEM))
        peer.channel->writer().forfeit_loans();
    for (const PublishedCounters::Row& row : peer.rows) {
        if (row)
            row->state = page::Row::State::disconnected;
    }
    peer.channel.reset();
    peer.lifeline.reset();
    peer.connection.reset();
    peer.direct_path = nullptr;
    peer.oob.reset();
}

void DataPath::interrupt(PeerConnection& peer, std::string_view cause)
{
    if (peer.oob) {
        peer.oob->connection().drain();
    } else if (peer.connection) {
        tcp_.drain(*peer.connection, engine_);
        peer.connection->abort();
    } else {
        return;
    }
    engine_.on_disconnected(peer, cause);
    flush(peer);
}

Instant DataPath::take_keepalives(Instant now)
{
    const auto interrupt_silent = [&](PeerConnection& peer, Instant last_heard) {
        interrupt(peer, "it fell silent");
        peer.resume.last_heard = last_heard;
    };
    if (now >= next_keepalives_) {
        next_keepalives_ = now + tcp::patience_for(settings_.timeout) / 8;
        tcp_.for_each_suspect(now, [&](Peer& peer) {
            interrupt_silent(PeerConnection::of(peer),
                             PeerConnection::of(peer).connection->last_heard());
        });
        oobs_.all.for_each([&](OobChannel& oob) {
            if (oob.keepalive().is_suspect(now))
                interrupt_silent(PeerConnection::of(oob.peer()), oob.keepalive().last_heard());
        });
    }
    const Instant next =
        tcp_.connection_count() > 0 || !oobs_.all.empty() ? next_keepalives_ : never;
    return verbs_.link() ? std::min(next, verbs_.link()->watch_ports(now)) : next;
}

void DataPath::declare_dead(PeerConnection& peer, int error, std::string_view cause)
{
    // No launcher notices this death, and MPI libraries do not show the text of an error entry.
    if (error == FI_ETIMEDOUT && !session_)
        log::notice(concat(peer.label(), ": ", cause));
    peer.is_wanted = false;
    engine_.on_dead(peer, error, cause);
    flush(peer);
}

void DataPath::tend_unopen(PeerConnection& peer)
{
    if (peer.state == PeerState::interrupted && (peer.connection || peer.oob))
        drop_broken_connection(peer);
    if (!peer.has_ended())
        return want(peer);

    engine_.settle(peer);
    if (peer.connection && peer.closing.may_answer_goodbye) {
        AckFrame ack = Engine::ack_for(peer);
        const iovec piece{&ack, sizeof ack};
        peer.connection->write({{&piece, 1}, sizeof ack});
    }
    if (peer.oob && peer.closing.got_goodbye)
        peer.oob->answer_goodbye();
    detach(peer);
    if (!std::exchange(peer.has_left, true))
        on_ended(peer);
}

void DataPath::on_ended(PeerConnection& peer)
{
    peer.is_wanted = false;
    if (session_)
        session_->on_ended(peer.error, concat(peer.label(), ": ", peer.cause));
    // With no connection of its own, the peer for the whole endpoint would never find out.
    if (PeerConnection& head = *peer.head; head.state == PeerState::unconnected && !head.is_self)
        engine_.end_like(head, peer);
    if (peer.state == PeerState::failed)
        log::warn(concat(peer.label(), ": ", peer.cause));
    peer_table_.on_left();
    if (session_ || peer_table_.has_many_leavers())
        alarm_.summon();
}

void DataPath::drop_broken_connection(PeerConnection& peer)
{
    if (peer.oob)
        note_verbs_fault(peer);
    if (peer.connection && peer.connection->is_beyond_repair()) {
        engine_.on_dead(peer, FI_EFAULT, "a buffer for a transfer with it is not valid memory");
    } else if (peer.closing.is_output_closed && peer.is_all_delivered()) {
        engine_.on_dead(peer, FI_ESHUTDOWN, "this endpoint has closed");
    } else {
        log::info(concat(peer.label(), ": reconnecting (", peer.cause, ")"));
    }
    peer.resume.last_heard = Clock::now();
    detach(peer);
}

void DataPath::want(PeerConnection& peer)
{
    if (peer.is_wanted)
        return;
    wanted_.push_back(&peer);
    peer.is_wanted = true;
    alarm_.summon();
}

} // namespace weft
