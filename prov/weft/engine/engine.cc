// The life of a peer, from its connection to its end, and what goes into its outbox when.
#include "engine/engine.h"

#include "mem/device/driver.h"

namespace weft {
namespace {

// Under a lower one, each burst that is received out of order would wait for an overcommit.
constexpr std::size_t least_backlog_limit = 8_MiB;

void schedule_ack(Peer& peer)
{
    ReadyList::DelayedAcks::exclude(peer);
    peer.ack.frames = 0;
    peer.inbound.ack_at =
        peer.link.is_lossless ? UINT64_MAX : peer.inbound.processed + peer.link.ack_interval;
}

void put_on_link(Peer& peer, const LinkTraits& link, LinkCounters& counters)
{
    peer.state = PeerState::open;
    peer.link = link;
    peer.counters = &counters;
    schedule_ack(peer);
}

} // namespace

Engine::Engine(ReadyList& ready_list, std::size_t unexpected_max, std::uint64_t seed,
               const std::optional<Backlog::Limits>& limits)
    : ready_list_(ready_list),
      receiver_(ready_list, fetcher_, unexpected_max,
                limits.value_or(Backlog::Limits{std::max(unexpected_max, least_backlog_limit)}),
                seed)
{
    report_to(nullptr, nullptr);
}

void Engine::report_to(Completions* transmit, Completions* receive, const CounterSet& counters)
{
    counters_ = counters;
    outgoing_ = {transmit ? *transmit : unread_, counters_};
    const Reporter incoming{receive ? *receive : unread_, counters_};
    sender_.report_to(outgoing_);
    initiator_.report_to(outgoing_);
    receiver_.report_to(incoming);
    target_.report_to(incoming, receive != nullptr);
}

void Engine::serve(CollectiveLayer* collectives)
{
    collectives_ = collectives;
    receiver_.serve(collectives);
}

void Engine::start(std::unique_ptr<PendingOp>& operation)
{
    if (const auto* receive = std::get_if<ReceiveRequest>(&operation->request()))
        receiver_.post(*receive);
    else
        dispatcher_.submit(operation);
}

void Engine::cancel(const PendingOp& operation)
{
    if (const auto* receive = std::get_if<ReceiveRequest>(&operation.request()))
        receiver_.cancel(*receive);
    else
        dispatcher_.fail(*operation.peer(), operation.request(), FI_ECANCELED,
                         "the operation was cancelled");
}

void Engine::on_connected(Peer& peer, const LinkTraits& link, LinkCounters& counters)
{
    put_on_link(peer, link, counters);
    peer.count(Counter::peers) += 1;
    outbox_blocks_.reserve(1); // Flow control uses it, even if all messages take the short path.
    sender_.on_connected(peer);
    Initiator::on_connected(peer);
    receiver_.on_connected(peer);
    ready_list_.add_urgent(peer);
}

void Engine::on_unreachable(Peer& peer, std::string_view cause)
{
    peer.error = FI_EHOSTUNREACH;
    peer.cause = cause;
    if (collectives_)
        collectives_->on_lost(peer);
    fail_operations(peer);
    receiver_.on_unreachable(peer);
    ready_list_.remove(peer);
}

void Engine::on_disconnected(Peer& peer, std::string_view cause)
{
    if (peer.state != PeerState::open)
        return;
    if (peer.link.is_lossless)
        return on_dead(peer, FI_ECONNRESET, concat("it vanished (", cause, ")"));
    peer.state = PeerState::interrupted;
    dispatcher_.recall(peer);
    halt_bulk_path(peer);
    ready_list_.add_urgent(peer);
    peer.cause = cause;
}

void Engine::check_resumable(const Peer& peer, StreamPosition position)
{
    if (position < peer.outbox.released() || position > peer.outbox.sent()) {
        throw Error(FI_EIO, "it asks to resume at byte ", position, ", not between ",
                    peer.outbox.released(), " and ", peer.outbox.sent());
    }
}

// The position completes no operation: a denial of a write that it covers may be yet to come.
void Engine::on_resumed(Peer& peer, const LinkTraits& link, LinkCounters& counters,
                        StreamPosition position)
{
    check_resumable(peer, position);
    peer.outbox.rewind(position);
    put_on_link(peer, link, counters);
    peer.count(Counter::reconnects) += 1;
    ready_list_.add_urgent(peer);
    on_sent(peer, 0);
}

void Engine::on_dead(Peer& peer, int error, std::string_view cause)
{
    if (peer.closing.is_output_closed && peer.outbox.unsent() == 0)
        end(peer, PeerState::departed, FI_ESHUTDOWN, cause);
    else
        end(peer, PeerState::failed, error, cause);
}

void Engine::on_exception(Peer& peer, const std::exception& error)
{
    // Part of a frame has left, and the rest cannot.
    if (dynamic_cast<const device::Fault*>(&error))
        return end(peer, PeerState::failed, FI_EFAULT,
                   concat("a payload for it cannot be read: ", error.what()));
    if (!dynamic_cast<const std::bad_alloc*>(&error))
        return on_violation(peer, error.what());
    last_reserve_.reset();
    end(peer, PeerState::failed, FI_ENOMEM,
        "this process has no memory for what it sends; check ulimit -v and FI_WEFT_UNEXPECTED_MAX");
}

void Engine::on_violation(Peer& peer, std::string_view cause)
{
    end(peer, PeerState::failed, FI_EIO, concat("its stream cannot be read on: ", cause));
}

void Engine::abandon(Peer& peer)
{
    end(peer, PeerState::departed, FI_ECANCELED, "this endpoint has closed");
    settle(peer);
    ready_list_.remove(peer);
    ReadyList::DelayedAcks::exclude(peer);
}

void Engine::end(Peer& peer, PeerState state, int error, std::string_view cause)
{
    if (peer.has_ended())
        return;
    peer.state = state;
    peer.error = error;
    peer.fails_receives = state == PeerState::failed;
    // Before any buffer is given back.
    dispatcher_.recall(peer);
    halt_bulk_path(peer);
    peer.inbound.phase = Inbound::Phase::ignoring;
    ready_list_.add_urgent(peer);
    if (state == PeerState::failed)
        peer.count(Counter::failures) += 1;
    peer.cause = cause;
    if (collectives_ && state == PeerState::failed)
        collectives_->on_lost(peer);
    settle(peer);
}

void Engine::fail_receives(Peer& peer)
{
    peer.fails_receives = true;
    receiver_.on_ended(peer);
}

void Engine::settle(Peer& peer)
{
    if (peer.closing.is_settled)
        return;
    fail_operations(peer);
    receiver_.on_ended(peer);
    target_.on_ended(peer);
    peer.closing.is_settled = true;
}

void Engine::fail_operations(Peer& peer)
{
    ready_list_.awaited().exclude(peer);
    lender_.on_lost(peer);
    fetcher_.on_lost(peer);
    // Before the rest, for it drops the outbox and all that this has borrowed.
    sender_.on_lost(peer);
    initiator_.on_lost(peer);
    dispatcher_.on_lost(peer);
}

void Engine::stage(Peer& peer)
{
    if (is_exiting_) [[unlikely]]
        return stage_at_exit(peer);
    if (peer.closing.is_output_closed)
        return;
    if (peer.fetcher.has_unstarted() || peer.lender.has_released_loans())
        advance_bulk(peer);
    peer.ack.is_owed |= ReadyList::DelayedAcks::is_listed(peer) && peer.outbox.unsent() > 0;
    // A peer that does not read is owed one ACK, not a pile of them.
    if (peer.ack.is_owed && (peer.outbox.unsent_before(peer.ack.end) == 0 || is_closed_))
        write_ack(peer);
    if (peer.has_ended())
        return;
    if (!peer.pending.queue.empty()) {
        // What has been accepted cannot wait for a receiver's backlog to go.
        if (is_closed_ || is_hurrying_)
            peer.window.left =
                std::max(peer.window.left, static_cast<std::int64_t>(peer.blockers.pending_ops));
        dispatcher_.resume(peer);
    }
    if (peer.lender.has_due_ranges())
        lender_.write_chunks(peer);
    if (is_closed_ || is_hurrying_)
        write_farewell(peer);
}

void Engine::halt_bulk_path(Peer& peer)
{
    Fetcher::halt_path(peer);
    lender_.on_path_halted(peer);
}

void Engine::advance_bulk(Peer& peer)
{
    try {
        lender_.finish_released(peer);
        fetcher_.advance(peer);
    } catch (const std::exception& error) {
        on_exception(peer, error);
    }
}

void Engine::on_range_read(Peer& peer, RangeRead& read, bool has_succeeded)
{
    try {
        fetcher_.on_read(read, has_succeeded);
    } catch (const std::exception& error) {
        on_exception(peer, error);
    }
}

void Engine::on_loan_released(Peer& peer, LoanId loan)
{
    if (!peer.pending.queue.empty() || is_closed_)
        ready_list_.add_urgent(peer);
    try {
        lender_.on_released(loan);
    } catch (const std::exception& error) {
        on_exception(peer, error);
    }
}

void Engine::on_direct_access_done(Peer& peer)
{
    if (!peer.pending.queue.empty() || is_closed_ || is_exiting_)
        ready_list_.add_urgent(peer);
    try {
        dispatcher_.on_direct_access_done(peer);
    } catch (const std::exception& error) {
        on_exception(peer, error);
    }
}

void Engine::write_ack(Peer& peer)
{
    try {
        peer.answers.add(sizeof(AckFrame), peer.outbox);
    } catch (const Error& error) {
        return on_violation(peer, error.what());
    }
    fetcher_.announce(peer);
    peer.outbox.append(bytes_of(ack_for(peer)));
    peer.ack.end = peer.outbox.end();
    on_ack_written(peer);
}

void Engine::on_ack_written(Peer& peer)
{
    peer.ack.grant = 0;
    peer.ack.is_owed = false;
    schedule_ack(peer);
}

void Engine::write_farewell(Peer& peer)
{
    if (peer.sender.awaits_receives()) {
        if (!peer.closing.sent_closing)
            peer.outbox.append(bytes_of(FramePrefix{FrameType::closing}));
        peer.closing.sent_closing = true;
    } else if (is_closed_ && !peer.owes_payload() && peer.pending.empty()) {
        write_ack(peer);
        ready_list_.answer(peer, FramePrefix{FrameType::goodbye});
        peer.closing.is_output_closed = true;
    }
}

void Engine::stage_at_exit(Peer& peer)
{
    if (!peer.closing.is_output_closed)
        write_ack(peer); // An adapter tells only of its last request that it has got there.
    peer.closing.is_output_closed = true;
    peer.inbound.phase = Inbound::Phase::ignoring;
    if (!peer.closing.is_cut_off() && peer.pending.direct.empty() && !peer.has_ended()) {
        dispatcher_.start_injects(peer);
        peer.closing.cut_off_at = peer.copied_end;
        peer.closing.has_stranded_injects = Dispatcher::has_pending_inject(peer);
    }
    // Each time, since a new connection rewinds the stream.
    if (const StreamPosition stop = peer.outbox.withhold_borrowed();
        peer.closing.is_cut_off() && stop < peer.closing.cut_off_at) {
        peer.closing.cut_off_at = stop;
        peer.closing.has_stranded_injects = true;
    }
}

void Engine::close()
{
    is_closed_ = true;
    report_to(nullptr, nullptr);
    serve(nullptr);
    receiver_.close();
    target_.close();
}

void Engine::take_leave(Peer& peer)
{
    // Results of reads still land, since what waits behind a fence may be about to send them on.
    if (!peer.has_ended())
        receiver_.forget_buffers(peer);
    if (peer.state == PeerState::open)
        ready_list_.add_urgent(peer);
}

} // namespace weft
