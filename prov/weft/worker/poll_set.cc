#include "worker/poll_set.h"

#include "mem/device/driver.h"

namespace weft {
namespace {

// So that one long message does not keep the endpoint from receiving.
constexpr unsigned writes_per_turn = 4;

bool is_waiting(const Engine& engine)
{
    return engine.has_deferred_output() || engine.expects_input();
}

Connection::Written write_outbox(PeerConnection& peer)
try {
    return peer.connection->write(peer.outbox,
                                  peer.closing.is_output_closed || peer.sender.awaits_link());
} catch (const device::Fault& fault) {
    peer.owner.engine().on_exception(peer, fault);
    return {};
}

} // namespace

PollSet::Member::Member(PollSet& set, EndpointConfig& config, const PeerTable::Options& addresses,
                        MsgSession* session)
    : EndpointPeers(config, set.links_, set.ready_list_, addresses, session), ListHook<>{},
      ListHook<Busy>{}, ListHook<Waiting>{}, ListHook<Due>{}, set_(set)
{
    set_.members_.push_back(*this);
    ++set_.member_count_;
}

PollSet::Member::~Member()
{
    drop_all(); // while the collectives still have the memory that they have lent
    set_.members_.remove(*this);
    set_.waiting_.exclude(*this);
    --set_.member_count_;
    set_.busy_.exclude(*this);
    set_.due_.exclude(*this);
}

void PollSet::Member::request_service()
{
    set_.due_.include(*this);
    is_service_requested_ = true;
    set_.alarm_.ring_now();
}

PollSet::PollSet(std::shared_ptr<ProgressLock> lock, const Settings& settings)
    : links_(sink_, settings, [this] { wake_sleepers(); }), lock_(std::move(lock)),
      settings_(settings)
{}

void PollSet::poll_rings_again()
{
    const RingSink sink;
    links_.channels().poll(sink);
    send_answers();
}

bool PollSet::progress()
{
    bool has_moved = flush_all();
    links_.channels().forget_waits();
    has_moved |= receive();
    ready_list_.retry_stalled();
    ready_list_.release_acks(true);
    has_moved |= flush_all();
    has_refused_ &= !has_moved;
    // The application may be asleep, and so poll no more.
    if (reminders_.has_awaited())
        alarm_.set_by(reminders_.send_due());
    return has_moved;
}

// ---- Writing

void PollSet::on_output_owed()
{
    alarm_.set();
    may_owe_output_.store(true, std::memory_order_relaxed);
}

bool PollSet::catch_up(Pass pass)
{
    const bool has_moved = flush_all(pass);
    // Reading the clock takes longer than a poll that finds nothing to do.
    if ((has_moved || ++catch_ups_ % 4 == 0) && alarm_.is_near())
        owes_output() ? alarm_.postpone() : alarm_.clear();
    else if (!alarm_.is_set() && owes_output())
        alarm_.set();
    return has_moved;
}

bool PollSet::advance_collectives()
{
    bool has_moved = false;
    busy_.for_each([&](Member& member) {
        has_moved |= member.collectives_ && member.collectives_->advance();
    });
    return has_moved;
}

bool PollSet::flush_all(Pass pass)
{
    bool has_moved = false;
    do {
        has_moved |= advance_collectives();
        ready_list_.attend_to_all([&](Peer& peer) {
            const bool has_attended = attend(PeerConnection::of(peer), pass);
            has_moved |= has_attended;
            return has_attended;
        });
    } while (busy_.find_if([](const Member& member) {
        return member.collectives_ && member.collectives_->has_work();
    }));

    bool has_queued = !ready_list_.empty();
    busy_.for_each([&](Member& member) {
        Engine& engine = member.engine();
        has_queued |= engine.dispatcher().has_waiting();
        if (engine.receiver().backlog().take_review_request()) [[unlikely]]
            member.on_backlog();
        if (member.collectives_ || engine.dispatcher().has_waiting())
            return;
        busy_.remove(member);
        if (is_waiting(engine))
            waiting_.include(member);
    });
    may_owe_output_.store(has_queued, std::memory_order_relaxed);
    if (has_moved)
        wake_refused();
    return has_moved;
}

bool PollSet::attend(PeerConnection& peer, Pass pass)
{
    if (pass == Pass::urgent)
        return !peer.owes_only_routine_ack() && flush(peer);
    const bool has_written = flush(peer);
    if (!peer.has_reads_to_advance() || !peer.connection->advance_reads())
        return has_written;
    flush(peer);
    return true;
}

// The peer stays on the ready list only if its connection has not taken everything, or has reads to
// carry out.
bool PollSet::flush(PeerConnection& peer)
{
    Engine& engine = peer.owner.engine();
    static_cast<Member&>(peer.owner).mark_busy();
    if (peer.short_path && peer.state == PeerState::open &&
        engine.try_write_ack(peer, shm::Writer::InSlot{peer.short_path->writer()}))
        peer.short_path->wake_reader();

    bool has_moved = false;
    for (unsigned writes = 0; peer.state == PeerState::open; ++writes) {
        engine.stage(peer);
        if (peer.outbox.sendable() == 0)
            break;
        if (writes == writes_per_turn)
            return true;
        const auto [offered, taken] = write_outbox(peer);
        has_moved |= taken > 0;
        if (peer.has_ended())
            break;
        if (taken > 0)
            engine.on_sent(peer, taken);
        if (taken < offered && (!may_block() || peer.connection->await_room())) {
            if (peer.link.has_credits)
                ready_list_.awaited().include(peer);
            await_transmission(peer);
            return has_moved;
        }
    }
    if (peer.state != PeerState::open) [[unlikely]]
        peer.owner.handle_disconnect(peer);
    else if (!await_transmission(peer) && !peer.has_reads_to_advance())
        ready_list_.remove(peer);
    return has_moved;
}

// A kernel or an adapter drops what it still has queued when the process ends. Completes the sends
// that are past that, and returns whether to come back: for the others, or for what a fence has
// held.
bool PollSet::await_transmission(PeerConnection& peer)
{
    if (!peer.sender.awaits_link() || peer.link.is_lossless)
        return false;
    peer.owner.engine().on_transmitted(peer, peer.bytes_transmitted());
    return (peer.sender.awaits_link() && !peer.connection->link().type().reports_delivery) ||
           !peer.pending.queue.empty();
}

bool PollSet::any_engine(bool (Engine::*holds)() const)
{
    const auto matches = [&](Member& member) { return (member.engine().*holds)(); };
    while (!waiting_.empty() && !is_waiting(waiting_.first().engine()))
        waiting_.remove(waiting_.first());
    return busy_.find_if(matches) || waiting_.find_if(matches);
}

bool PollSet::owes_output()
{
    return !ready_list_.empty() || any_engine(&Engine::has_deferred_output);
}

bool PollSet::expects_input()
{
    return any_engine(&Engine::expects_input);
}

// ---- Connections

Instant PollSet::serve(Instant now)
{
    WatchedSocket::handle_ready(links_.control());
    Instant next = never;
    due_.for_each([&](Member& member) {
        member.is_service_requested_ = false;
        const Instant due = member.serve(now);
        if (due == never && !member.is_service_requested_)
            due_.remove(member);
        next = std::min(next, due);
    });
    links_.review();
    next_service_ = std::min(next, links_.on_timer(now));
    flush_all();
    if (may_block())
        alarm_.set(); // A new peer may have written before it could know.
    return next_service_;
}

void PollSet::serve_in_passing(Instant now)
{
    const Instant known = next_service_;
    if (serve(now) < known)
        alarm_.ring_now();
}

void PollSet::begin_exit()
{
    members_.for_each([&](Member& member) {
        member.engine().begin_exit();
        for (PeerConnection& peer : member.peer_table().peers()) {
            member.engine().on_exit(peer);
            if (peer.state == PeerState::open)
                ready_list_.add(peer);
        }
    });
}

// ---- Sleeping

bool PollSet::prepare_to_sleep(const std::shared_ptr<Waker>& waker)
{
    has_slept_ = true;
    if (!may_block()) {
        set_may_block(true);
        alarm_.set(); // The progress thread will see any write that has missed the change.
    }
    if (std::ranges::find(wakers_, waker) == wakers_.end()) {
        std::erase_if(wakers_, [](const auto& old) { return old.use_count() == 1; });
        links_.for_each_input([&](const Pollable& input) {
            if (input.fd() >= 0)
                waker->watch(input.fd());
        });
        wakers_.push_back(waker);
    }
    links_.for_each_input(std::mem_fn(&Pollable::await_input));
    return progress();
}

void PollSet::forget(const std::shared_ptr<Waker>& waker)
{
    if (std::erase(wakers_, waker) == 0)
        return;
    links_.for_each_input([&](const Pollable& input) { waker->forget(input.fd()); });
    waker->wake();
}

void PollSet::set_may_block(bool may_block)
{
    links_.for_each_input([&](Pollable& input) { input.set_may_block(may_block); });
    may_block_ = may_block;
}

void PollSet::review_blocking()
{
    if (may_block() && !std::exchange(has_slept_, false) && !is_awaited())
        set_may_block(false);
}

} // namespace weft
