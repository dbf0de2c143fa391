#include "worker/data_path.h"

#include "base/log.h"
#include "link/shm/meeting.h"

namespace weft {
namespace {

// So that one long message does not keep the endpoint from receiving.
constexpr unsigned writes_per_turn = 4;
constexpr std::size_t longest_shm_write = 4_MiB;
// Of a generic datatype, for one write. Little enough to stay in the cache, and off mmap.
constexpr std::size_t longest_packing = 96_KiB;
// So a sender's first overcommit comes after half a second, and slow ones a second apart.
constexpr std::chrono::milliseconds review_period{25};

std::atomic<std::size_t> data_paths_in_process{0};

// A post to an adapter costs too little to wait for company unless that is promised.
bool should_batch(PeerConnection& peer, std::size_t size, bool more_is_coming)
{
    const std::size_t unsent = peer.outbox.unsent();
    if (peer.connection)
        return peer.connection->should_batch(size, unsent, more_is_coming);
    return peer.oob && more_is_coming && unsent < verbs::traits.copy_max;
}

} // namespace

DataPath::DataPath(EndpointConfig& config, const PeerTable::Options& addresses, Session* session)
    : has_shared_addresses_(addresses.table.is_shared()), has_more_to_poll_(has_shared_addresses_),
      engine_(ready_list_, config.settings.unexpected_max,
              load<std::uint64_t>(make_secret().data())),
      verbs_(config.settings, config.adapters, engine_, control_sockets_,
             (*config.counters)[LinkKind::verbs], [this] { on_verbs_opened(); }),
      peer_table_(engine_, config.identity, addresses), counters_(*config.counters),
      session_(session), settings_(config.settings)
{
    if (config.identity.type() == EndpointType::datagram) {
        datagrams_ = std::make_unique<DatagramPath>(config.identity, settings_, engine_,
                                                    peer_table_, alarm_, counters_);
        has_more_to_poll_ = true;
    }
    ++data_paths_in_process;
}

DataPath::~DataPath()
{
    --data_paths_in_process;
    try {
        engine_.close();
        for (PeerConnection& peer : peer_table_.peers())
            engine_.abandon(peer);
    } catch (const std::exception& error) {
        log::warn(error.what());
    }
}

void DataPath::open_if_self(PeerConnection& peer)
{
    if (peer.is_self && peer.state == PeerState::unconnected) {
        open(peer);
        flush(peer); // grants itself credit
    }
}

template <class Request>
int DataPath::send_through_outbox(PeerConnection& peer, const Request& request)
{
    open_if_self(peer);
    if (!peer.window.is_open()) [[unlikely]]
        poll(true); // A program that only injects has not seen its next batch yet.
    const StreamPosition start = peer.outbox.end();
    const int result = engine_.dispatcher().submit(peer, request);
    if (result == -FI_EAGAIN) {
        poll(true);
        has_refused_ = activity_.may_wait_otherwise = true;
        return result;
    }
    if (!should_batch(peer, peer.outbox.end() - start, request.flags & FI_MORE))
        flush(peer);
    if (owes_output()) {
        alarm_.set();
        may_owe_output_.store(true, std::memory_order_relaxed);
    }
    return result;
}

template int DataPath::send_through_outbox(PeerConnection&, const SendRequest&);
template int DataPath::send_through_outbox(PeerConnection&, const RmaRequest&);

void DataPath::start(std::unique_ptr<PendingOp>& operation)
{
    if (Peer* peer = operation->peer())
        open_if_self(PeerConnection::of(*peer));
    engine_.start(operation);
    try {
        catch_up();
    } catch (const std::exception& error) {
        log::warn(error.what()); // It has started, and leaves with the next progress.
    }
}

coll::Collectives& DataPath::make_collectives()
{
    if (!collectives_) {
        const std::optional<std::uint64_t> host =
            settings_.allows(LinkKind::shm) ? shm::neighbourhood() : std::nullopt;
        collectives_ = std::make_unique<coll::Collectives>(
            engine_, static_cast<DataPathOps&>(*this),
            host.value_or(load<std::uint64_t>(make_secret().data())));
    }
    return *collectives_;
}

bool DataPath::try_inject(Peer& peer, iovec payload, std::uint64_t tag, std::uint64_t data)
{
    return try_send(
        PeerConnection::of(peer),
        {{{&payload, 1}, payload.iov_len}, tag, data, FI_COLLECTIVE | FI_INJECT, nullptr});
}

bool DataPath::try_send_in_place(Peer& peer, const SendRequest& request)
{
    return try_send_directly<shm::Writer::InSlotOrHeap>(PeerConnection::of(peer), request);
}

void DataPath::close_target()
{
    engine_.report_to(nullptr, nullptr);
    for (PeerConnection& peer : peer_table_.peers()) {
        while (peer.is_self && peer.state == PeerState::open && flush(peer)) {
        }
    }
    for (const auto& [key, region] : engine_.target().regions_in_use())
        withdraw(key, *region);
    engine_.target().close();
}

void DataPath::let_go_of_receives()
{
    engine_.receiver().cancel_all();
    for (PeerConnection& peer : peer_table_.peers()) {
        // Ending the connection instead would fail the writes that are under way on it.
        if (peer.oob && peer.receiver.has_incoming())
            peer.oob->connection().await_landing();
        engine_.receiver().cancel_incoming(peer);
    }
}

void DataPath::withdraw(std::uint64_t key, const Region& region)
{
    if (verbs::Link* link = verbs_.link()) {
        link->withdraw(key, region.memory());
        alarm_.set();
    }
}

bool DataPath::receive_otherwise()
{
    peer_table_.keep_up();
    if (datagrams_)
        return datagrams_->poll();
    return verbs_.link() && verbs_.link()->poll();
}

void DataPath::poll_rings_again()
{
    shm_.poll(local_sink_);
    send_answers();
}

// A short poll serves the first local peer that has input, and so may never come to the others.
void DataPath::choose_full_poll_period()
{
    const bool has_one_peer = shm_.channel_count() == 1 && is_all_local();
    short_poll_mask_ = (has_one_peer ? full_poll_period_with_one_peer : full_poll_period) - 1;
}

bool DataPath::progress()
{
    bool has_moved = flush_all();
    shm_.forget_waits();
    has_moved |= receive();
    has_moved |= flush_all();
    if (has_moved)
        wake_refused();
    return has_moved;
}

// A sender that has been refused may be asleep, and the room that it waits for leaves no trace on
// the links once another thread has been there.
void DataPath::wake_refused()
{
    if (std::exchange(has_refused_, false))
        std::for_each(wakers_.begin(), wakers_.end(), std::mem_fn(&Waker::wake));
}

// Sends what can be sent, and leaves the alarm on for the rest.
bool DataPath::catch_up()
{
    const bool has_moved = flush_all();
    // Reading the clock takes longer than a poll that finds nothing to do.
    if (alarm_.is_set() && (has_moved || ++catch_ups_ % 4 == 0) && alarm_.is_near())
        owes_output() ? alarm_.postpone() : alarm_.clear();
    else if (owes_output())
        alarm_.set();
    return has_moved;
}

bool DataPath::flush_all()
{
    bool has_moved = false;
    do {
        has_moved |= collectives_ && collectives_->advance();
        engine_.ready_list().attend_to_all(
            [&](Peer& peer) { has_moved |= flush(PeerConnection::of(peer)); });
    } while (collectives_ && collectives_->has_work());
    may_owe_output_.store(!engine_.ready_list().empty() || engine_.dispatcher().has_waiting(),
                          std::memory_order_relaxed);
    if (engine_.receiver().backlog().take_review_request() && next_review_ == never) [[unlikely]]
        alarm_.summon();
    return has_moved;
}

Instant DataPath::review_backlog(Instant now)
{
    Receiver& receiver = engine_.receiver();
    Backlog& backlog = receiver.backlog();
    if (next_review_ != never && now < next_review_)
        return next_review_;
    if (!backlog.is_holding_back() && !(next_review_ != never && receiver.completions().is_large()))
        return next_review_ = never;
    next_review_ = now + review_period;

    activity_.is_polling = std::exchange(polls_reviewed_, polls()) != polls() || is_awaited();
    activity_.may_wait_otherwise |= engine_.sender().has_rendezvous() ||
                                    engine_.dispatcher().has_waiting() || !regions_->empty() ||
                                    data_paths_in_process.load(std::memory_order_relaxed) > 1;
    receiver.review_backlog(activity_);
    receiver.completions().trim();
    activity_.may_wait_otherwise = false;

    const Peer* held = backlog.held().front();
    if (held && held->receiver.backlog.untaken_reviews * review_period >= settings_.timeout &&
        !std::exchange(has_named_backlog_, true)) {
        log::notice(concat(held->label(), ": is held back, since its messages fill the room of ",
                           "FI_WEFT_UNEXPECTED_MAX, and none has been received for ",
                           settings_.timeout));
    }
    return next_review_;
}

// The peer stays on the ready list only if its link has not taken everything.
bool DataPath::flush(PeerConnection& peer)
{
    bool has_moved = false;
    if (peer.channel && peer.state == PeerState::open &&
        engine_.try_write_ack(peer, shm::Writer::InSlot{peer.channel->writer()}))
        peer.channel->wake_reader();
    for (unsigned writes = 0; peer.state == PeerState::open; ++writes) {
        engine_.stage(peer);
        if (peer.outbox.sendable() == 0)
            break;
        if (writes == writes_per_turn)
            return true;
        if (peer.channel && !may_block() && peer.channel->writer().is_still_full())
            return has_moved;

        const auto [offered, written] = write_unsent(peer);
        has_moved |= written > 0;
        if (peer.has_ended())
            break;
        engine_.on_sent(peer, written);
        if (written < offered && (!may_block() || await_room(peer))) {
            await_transmission(peer);
            return has_moved;
        }
    }
    if (peer.state != PeerState::open) [[unlikely]]
        tend_unopen(peer);
    else if (await_transmission(peer))
        return has_moved;
    engine_.ready_list().remove(peer);
    return has_moved;
}

// A kernel or an adapter drops what it still has queued when the process ends. Completes the sends
// that are past that, and returns whether to come back: for the others, or for what a fence has
// held.
bool DataPath::await_transmission(PeerConnection& peer)
{
    if (!peer.sender.awaits_link() || peer.link.is_lossless)
        return false;
    engine_.on_transmitted(peer, peer.bytes_transmitted());
    // An adapter says when it is time, which spares each send the alarm.
    return (peer.sender.awaits_link() && !peer.oob) || !peer.pending.queue.empty();
}

DataPath::Written DataPath::write_unsent(PeerConnection& peer)
{
    Outbox& outbox = peer.outbox;
    if (outbox.has_generic() && !peer.channel) [[unlikely]] {
        outbox.pack_ahead(longest_packing);
    } else if (outbox.has_generic() && outbox.unsent_generic().remaining() > 0) [[unlikely]] {
        Cursor generic = outbox.unsent_generic();
        generic.limit_to(longest_shm_write);
        const std::size_t written = peer.channel->writer().pack(generic);
        if (written > 0)
            peer.channel->wake_reader();
        return {generic.remaining(), written};
    }

    std::array<iovec, 64> storage;
    // A ring has room for few of them, and costs no system call to come back to.
    const BufferView unsent =
        outbox.gather(std::span{storage}.first(peer.channel ? 16 : storage.size()));
    return {unsent.size, write(peer, unsent)};
}

std::size_t DataPath::write(PeerConnection& peer, BufferView bytes)
{
    if (peer.channel) {
        const std::size_t written =
            peer.channel->writer().write({bytes.pieces, std::min(bytes.size, longest_shm_write)});
        if (written > 0)
            peer.channel->wake_reader();
        return written;
    }
    if (peer.connection) {
        const std::size_t written = peer.connection->write(bytes);
        peer.count(Counter::writes) += written > 0 ? 1 : 0;
        return written;
    }
    if (peer.oob)
        return peer.oob->connection().write(bytes, peer.closing.is_output_closed ||
                                                       peer.sender.awaits_link());
    for (const iovec& piece : bytes.pieces) {
        if (!peer.has_ended())
            engine_.on_bytes(peer, {static_cast<std::byte*>(piece.iov_base), piece.iov_len});
    }
    return bytes.size;
}

// ---- Sleeping

// Returns false if there may be room already.
bool DataPath::await_room(PeerConnection& peer)
{
    if (peer.channel)
        return peer.channel->writer().await_room();
    if (peer.connection) // On verbs, room comes with a completion.
        peer.connection->await_room();
    return true;
}

bool DataPath::prepare_to_sleep(const std::shared_ptr<Waker>& waker)
{
    has_slept_ = true;
    if (!may_block()) {
        set_may_block(true);
        alarm_.set(); // The progress thread will see any write that has missed the change.
    }
    if (std::find(wakers_.begin(), wakers_.end(), waker) == wakers_.end()) {
        std::erase_if(wakers_, [](const auto& old) { return old.use_count() == 1; });
        for_each_descriptor([&](int source) { waker->watch(source); });
        wakers_.push_back(waker);
    }
    shm_.await_input();
    if (verbs_.link())
        verbs_.link()->await_input();
    return progress();
}

void DataPath::for_each_descriptor(const std::function<void(int)>& visit)
{
    visit(shm_.fd());
    visit(tcp_.fd());
    if (verbs_.link())
        visit(verbs_.link()->fd());
    if (datagrams_)
        visit(datagrams_->fd());
}

void DataPath::forget(const std::shared_ptr<Waker>& waker)
{
    if (std::erase(wakers_, waker) == 0)
        return;
    for_each_descriptor([&](int source) { waker->forget(source); });
    waker->wake();
}

// Whoever sleeps has to prepare afresh.
void DataPath::on_verbs_opened()
{
    has_more_to_poll_ = true;
    choose_full_poll_period();
    while (!wakers_.empty())
        forget(std::shared_ptr{wakers_.back()});
}

void DataPath::set_may_block(bool may_block)
{
    shm_.set_may_block(may_block);
    tcp_.set_may_block(may_block);
    may_block_ = may_block;
}

bool DataPath::is_awaited() const
{
    return std::any_of(wakers_.begin(), wakers_.end(), std::mem_fn(&Waker::is_awaited));
}

void DataPath::review_blocking()
{
    if (may_block() && !std::exchange(has_slept_, false) && !is_awaited())
        set_may_block(false);
}

} // namespace weft
