#include "api/transport.h"

#include "base/log.h"
#include "link/shm/meeting.h"

namespace weft {
namespace {

// So that one long message does not keep the endpoint from receiving.
constexpr unsigned writes_per_turn = 4;
constexpr std::size_t longest_shm_write = 4_MiB;
// Of a medium, for one write. Little enough to stay in the cache, and off mmap.
constexpr std::size_t longest_packing = 96_KiB;
// So a sender's first overdraft comes after half a second, and slow ones a second apart.
constexpr std::chrono::milliseconds review_period{25};

std::atomic<std::size_t> transports_in_process{0};

// A post to an adapter costs too little to wait for company unless that is promised.
bool should_batch(Contact& contact, std::size_t size, bool more_is_coming)
{
    const std::size_t unsent = contact.outbox.unsent();
    if (contact.connection)
        return contact.connection->should_batch(size, unsent, more_is_coming);
    return contact.tether && more_is_coming && unsent < verbs::traits.copy_max;
}

} // namespace

Transport::Transport(Site& site, const Directory::Options& addresses, Session* session)
    : has_shared_addresses_(addresses.table.is_shared()), has_more_to_poll_(has_shared_addresses_),
      engine_(site.settings.unexpected_max, load<std::uint64_t>(make_secret().data())),
      verbs_(site.settings, site.adapters, engine_, control_sockets_,
             (*site.counters)[LinkKind::verbs], [this] { on_verbs_opened(); }),
      directory_(engine_, site.identity, addresses), counters_(*site.counters), session_(session),
      settings_(site.settings)
{
    if (site.identity.type() == EndpointType::datagram) {
        datagrams_ = std::make_unique<DatagramAgent>(site.identity, settings_, engine_, directory_,
                                                     alarm_, counters_);
        has_more_to_poll_ = true;
    }
    ++transports_in_process;
}

Transport::~Transport()
{
    --transports_in_process;
    try {
        engine_.close();
        for (Contact& contact : directory_.contacts())
            engine_.abandon(contact);
    } catch (const std::exception& error) {
        log::warn(error.what());
    }
}

void Transport::open_if_self(Contact& contact)
{
    if (contact.is_self && contact.state == PeerState::unconnected) {
        open(contact);
        flush(contact); // grants itself credit
    }
}

template <class Request>
int Transport::send_through_outbox(Contact& contact, const Request& request)
{
    open_if_self(contact);
    if (!contact.window.is_open()) [[unlikely]]
        poll(true); // A program that only injects has not seen its next batch yet.
    const StreamPosition start = contact.outbox.end();
    const int result = engine_.dispatcher().submit(contact, request);
    if (result == -FI_EAGAIN) {
        poll(true);
        has_refused_ = activity_.may_wait_otherwise = true;
        return result;
    }
    if (!should_batch(contact, contact.outbox.end() - start, request.flags & FI_MORE))
        flush(contact);
    if (engine_.owes_output()) {
        alarm_.set();
        may_owe_output_.store(true, std::memory_order_relaxed);
    }
    return result;
}

template int Transport::send_through_outbox(Contact&, const SendRequest&);
template int Transport::send_through_outbox(Contact&, const AccessRequest&);

void Transport::start(std::unique_ptr<Postponed>& operation)
{
    if (Peer* peer = operation->peer())
        open_if_self(Contact::of(*peer));
    engine_.start(operation);
    try {
        catch_up();
    } catch (const std::exception& error) {
        log::warn(error.what()); // It has started, and leaves with the next progress.
    }
}

coll::Collectives& Transport::make_collectives()
{
    if (!collectives_) {
        const std::optional<std::uint64_t> host =
            settings_.allows(LinkKind::shm) ? shm::neighbourhood() : std::nullopt;
        collectives_ = std::make_unique<coll::Collectives>(
            engine_, static_cast<Carrier&>(*this),
            host.value_or(load<std::uint64_t>(make_secret().data())));
    }
    return *collectives_;
}

bool Transport::try_inject(Peer& peer, iovec payload, std::uint64_t tag, std::uint64_t data)
{
    return try_send(
        Contact::of(peer),
        {{{&payload, 1}, payload.iov_len}, tag, data, FI_COLLECTIVE | FI_INJECT, nullptr});
}

bool Transport::try_send_in_place(Peer& peer, const SendRequest& request)
{
    return try_send_directly<shm::Writer::InSlotOrHeap>(Contact::of(peer), request);
}

void Transport::close_target()
{
    engine_.report_to(nullptr, nullptr);
    for (Contact& contact : directory_.contacts()) {
        while (contact.is_self && contact.state == PeerState::open && flush(contact)) {
        }
    }
    for (const auto& [key, region] : engine_.target().regions_in_use())
        withdraw(key, *region);
    engine_.target().close();
}

void Transport::let_go_of_receives()
{
    engine_.receiver().cancel_all();
    for (Contact& contact : directory_.contacts()) {
        // Ending the connection instead would fail the writes that are under way on it.
        if (contact.tether && !contact.transfers.empty())
            contact.tether->connection().await_landing();
        engine_.receiver().cancel_transfers(contact);
    }
}

void Transport::withdraw(std::uint64_t key, const Region& region)
{
    if (verbs::Link* link = verbs_.link()) {
        link->withdraw(key, region.memory());
        alarm_.set();
    }
}

bool Transport::receive_otherwise()
{
    directory_.keep_up();
    if (datagrams_)
        return datagrams_->poll();
    return verbs_.link() && verbs_.link()->poll();
}

void Transport::poll_rings_again()
{
    shm_.poll(local_sink_);
    send_answers();
}

// A short poll serves the first local peer that has input, and so may never come to the others.
void Transport::choose_full_poll_period()
{
    const bool has_one_peer = shm_.channel_count() == 1 && is_all_local();
    short_poll_mask_ = (has_one_peer ? full_poll_period_with_one_peer : full_poll_period) - 1;
}

bool Transport::progress()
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
void Transport::wake_refused()
{
    if (std::exchange(has_refused_, false))
        std::for_each(wakers_.begin(), wakers_.end(), std::mem_fn(&Waker::wake));
}

// Sends what can be sent, and leaves the alarm on for the rest.
bool Transport::catch_up()
{
    const bool has_moved = flush_all();
    // Reading the clock takes longer than a poll that finds nothing to do.
    if (alarm_.is_set() && (has_moved || ++catch_ups_ % 4 == 0) && alarm_.is_near())
        engine_.owes_output() ? alarm_.postpone() : alarm_.clear();
    else if (engine_.owes_output())
        alarm_.set();
    return has_moved;
}

bool Transport::flush_all()
{
    bool has_moved = false;
    do {
        has_moved |= collectives_ && collectives_->advance();
        engine_.agenda().attend_to_all([&](Peer& peer) { has_moved |= flush(Contact::of(peer)); });
    } while (collectives_ && collectives_->has_work());
    may_owe_output_.store(!engine_.agenda().empty() || engine_.dispatcher().has_waiting(),
                          std::memory_order_relaxed);
    if (engine_.receiver().backlog().take_review_request() && next_review_ == never) [[unlikely]]
        alarm_.summon();
    return has_moved;
}

Instant Transport::review_backlog(Instant now)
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
                                    transports_in_process.load(std::memory_order_relaxed) > 1;
    receiver.review_backlog(activity_);
    receiver.completions().trim();
    activity_.may_wait_otherwise = false;

    const Peer* held = backlog.held().front();
    if (held && held->backlog.untaken_reviews * review_period >= settings_.timeout &&
        !std::exchange(has_named_backlog_, true)) {
        log::notice(concat(held->label(), ": is held back, since its messages fill the room of ",
                           "FI_WEFT_UNEXPECTED_MAX, and none has been received for ",
                           settings_.timeout));
    }
    return next_review_;
}

// The contact stays on the agenda only if its link has not taken everything.
bool Transport::flush(Contact& contact)
{
    bool has_moved = false;
    if (contact.channel && contact.state == PeerState::open &&
        engine_.try_write_status(contact, shm::Writer::InSlot{contact.channel->writer()}))
        contact.channel->wake_reader();
    for (unsigned writes = 0; contact.state == PeerState::open; ++writes) {
        engine_.stage(contact);
        if (contact.outbox.sendable() == 0)
            break;
        if (writes == writes_per_turn)
            return true;
        if (contact.channel && !may_block() && contact.channel->writer().is_still_full())
            return has_moved;

        const auto [offered, written] = write_unsent(contact);
        has_moved |= written > 0;
        if (contact.has_ended())
            break;
        engine_.on_sent(contact, written);
        if (written < offered && (!may_block() || await_room(contact))) {
            await_transmission(contact);
            return has_moved;
        }
    }
    if (contact.state != PeerState::open) [[unlikely]]
        tend_unopen(contact);
    else if (await_transmission(contact))
        return has_moved;
    engine_.agenda().remove(contact);
    return has_moved;
}

// A kernel or an adapter drops what it still has queued when the process ends. Completes the sends
// that are past that, and returns whether to come back: for the others, or for what a fence has
// held.
bool Transport::await_transmission(Contact& contact)
{
    if (contact.awaiting_link.empty() || contact.link.is_lossless)
        return false;
    engine_.on_transmitted(contact, contact.bytes_transmitted());
    // An adapter says when it is time, which spares each send the alarm.
    return (!contact.awaiting_link.empty() && !contact.tether) || !contact.held_back.empty();
}

Transport::Written Transport::write_unsent(Contact& contact)
{
    Outbox& outbox = contact.outbox;
    if (outbox.has_media() && !contact.channel) [[unlikely]] {
        outbox.pack_ahead(longest_packing);
    } else if (outbox.has_media() && outbox.unsent_medium().remaining() > 0) [[unlikely]] {
        Cursor medium = outbox.unsent_medium();
        medium.limit_to(longest_shm_write);
        const std::size_t written = contact.channel->writer().pack(medium);
        if (written > 0)
            contact.channel->wake_reader();
        return {medium.remaining(), written};
    }

    std::array<iovec, 64> storage;
    // A ring has room for few of them, and costs no system call to come back to.
    const BufferView unsent =
        outbox.gather(std::span{storage}.first(contact.channel ? 16 : storage.size()));
    return {unsent.size, write(contact, unsent)};
}

std::size_t Transport::write(Contact& contact, BufferView bytes)
{
    if (contact.channel) {
        const std::size_t written = contact.channel->writer().write(
            {bytes.pieces, std::min(bytes.size, longest_shm_write)});
        if (written > 0)
            contact.channel->wake_reader();
        return written;
    }
    if (contact.connection) {
        const std::size_t written = contact.connection->write(bytes);
        contact.count(Counter::writes) += written > 0 ? 1 : 0;
        return written;
    }
    if (contact.tether)
        return contact.tether->connection().write(bytes, contact.said_goodbye ||
                                                             !contact.awaiting_link.empty());
    for (const iovec& piece : bytes.pieces) {
        if (!contact.has_ended())
            engine_.on_bytes(contact, {static_cast<std::byte*>(piece.iov_base), piece.iov_len});
    }
    return bytes.size;
}

// ---- Sleeping

// Returns false if there may be room already.
bool Transport::await_room(Contact& contact)
{
    if (contact.channel)
        return contact.channel->writer().await_room();
    if (contact.connection) // On verbs, room comes with a completion.
        contact.connection->await_room();
    return true;
}

bool Transport::prepare_to_sleep(const std::shared_ptr<Waker>& waker)
{
    has_slept_ = true;
    if (!may_block()) {
        set_may_block(true);
        alarm_.set(); // The caretaker will see any write that has missed the change.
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

void Transport::for_each_descriptor(const std::function<void(int)>& visit)
{
    visit(shm_.fd());
    visit(tcp_.fd());
    if (verbs_.link())
        visit(verbs_.link()->fd());
    if (datagrams_)
        visit(datagrams_->fd());
}

void Transport::forget(const std::shared_ptr<Waker>& waker)
{
    if (std::erase(wakers_, waker) == 0)
        return;
    for_each_descriptor([&](int source) { waker->forget(source); });
    waker->wake();
}

// Whoever sleeps has to prepare afresh.
void Transport::on_verbs_opened()
{
    has_more_to_poll_ = true;
    choose_full_poll_period();
    while (!wakers_.empty())
        forget(std::shared_ptr{wakers_.back()});
}

void Transport::set_may_block(bool may_block)
{
    shm_.set_may_block(may_block);
    tcp_.set_may_block(may_block);
    may_block_ = may_block;
}

bool Transport::is_awaited() const
{
    return std::any_of(wakers_.begin(), wakers_.end(), std::mem_fn(&Waker::is_awaited));
}

void Transport::review_blocking()
{
    if (may_block() && !std::exchange(has_slept_, false) && !is_awaited())
        set_may_block(false);
}

} // namespace weft
