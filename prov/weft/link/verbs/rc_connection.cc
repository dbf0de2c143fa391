#include "link/verbs/rc_connection.h"

#include "link/ip_socket.h"

namespace weft::verbs {
namespace {

using namespace std::chrono_literals;

// For the adapter's last word on writes, which a hangup on the socket may overtake.
constexpr Duration wait_after_hangup = 100ms;

constexpr std::uint8_t unbatched_operations = 3;
constexpr std::uint8_t longest_burst = unbatched_operations + 15;
constexpr std::size_t largest_batched = 512;

constexpr std::string_view start_afresh = "its queue pairs must start afresh";

} // namespace

void EndpointState::revoke_remapped()
{
    for (const std::uint64_t key : regions.take_remapped()) {
        connections.for_each([&](RcConnection& rc) { rc.revoke_grant(key); });
        regions.drop(key);
    }
}

RcConnection::RcConnection(Link& link, EndpointState& endpoint, ConnectParams& params)
    : Connection(link, params.peer, FarEnd::of(params.socket.get()).is_within_host),
      ListHook<EndpointState>{}, sink_(link.sink()), endpoint_(endpoint),
      patience_(retry_time(params.user.settings)),
      oob_(link.control(), std::move(params.socket), EPOLLRDHUP,
           [this] { sink_.interrupt(peer(), "its connection was closed", Clock::now()); }),
      keepalive_(oob_.fd(), params.user.settings.timeout),
      wireup_(static_cast<WireupSetup&>(params.setup).finish(std::bit_cast<Rails>(params.address))),
      qps_(wireup_->qps()), receiving_(&qps_.starter()), sender_(qps_, params.is_active),
      keys_(wireup_->epoch()), direct_(qps_, endpoint.mr_cache, keys_),
      reads_(qps_, endpoint.mr_cache, keys_)
{
    qps_.progress = [this] { return progress(); };
    flush();
    endpoint_.connections.push_back(*this);
}

RcConnection::~RcConnection()
{
    cut(); // before the buffers and the registrations go
    endpoint_.connections.remove(*this);
}

// ---- The stream

Connection::Written RcConnection::write(Outbox& outbox, bool is_awaited)
{
    std::array<iovec, 64> storage;
    const BufferView bytes = gather(outbox, storage);
    std::size_t taken = 0;
    if (QueuePair::Batch batch{qps_.sending()}; !loans_ || loans_->post_due(batch))
        taken = sender_.write(batch, outbox.sent(), bytes, is_awaited);
    if (qps_.take_wish()) [[unlikely]]
        widen();
    return {bytes.size, taken};
}

// A post costs little, so only a burst of small operations waits for more.
bool RcConnection::should_batch(std::size_t size, std::size_t unsent, bool has_fi_more)
{
    if (std::exchange(burst_poll_, endpoint_.polls) != endpoint_.polls || size > largest_batched)
        burst_length_ = 0;
    if (has_fi_more)
        return unsent < traits.copy_max;
    burst_length_ = burst_length_ == longest_burst ? unbatched_operations : burst_length_ + 1;
    return burst_length_ > unbatched_operations;
}

// The adapter's own acknowledgement may be lost with the queue pair, so one goes on the socket.
// These two make raw system calls, since the data path must reach no cancellation point.
void RcConnection::answer_goodbye(Bytes)
{
    const char answer = 0;
    syscall(SYS_sendto, oob_.fd(), &answer, sizeof answer, MSG_NOSIGNAL, 0L, 0L);
}

bool RcConnection::is_delivered() const
{
    char answer = 0;
    return sender_.is_delivered() ||
           syscall(SYS_recvfrom, oob_.fd(), &answer, sizeof answer, MSG_PEEK, 0L, 0L) > 0;
}

// ---- Progress

// Returns false if it is only waiting for room.
bool RcConnection::progress()
{
    if (is_over_)
        return false;
    try {
        const bool has_moved = handle_completions();
        if (qps_.has_ended()) {
            drain();
            const std::string_view fault = qps_.fault();
            if (!is_over_)
                sink_.on_disconnected(peer(), fault.empty() ? start_afresh : fault);
            return true;
        }
        if (qps_.take_wish()) [[unlikely]]
            widen();
        // With none of its own under way, no completion would tell of room on the rail.
        if (!flush() || (has_refused_read_ && reads_.empty()))
            qps_.schedule();
        return has_moved;
    } catch (const std::exception& error) {
        sink_.on_exception(peer(), error);
        return true;
    }
}

// Posts what is due, apart from the stream. Returns false if some of it is waiting for room.
bool RcConnection::flush()
{
    if (qps_.successor() && (!loans_ || loans_->is_settled(qps_.starter())))
        sender_.follow_successor();
    bool is_flushed = true;
    for (const auto& qp : qps_.all()) {
        {
            QueuePair::Batch batch{*qp};
            is_flushed &= !loans_ || loans_->post_due(batch);
            if (qp.get() == &qps_.sending())
                is_flushed &= sender_.flush(batch);
        }
        is_flushed &= qp->update_credits();
    }
    return is_flushed;
}

bool RcConnection::handle_completions()
{
    bool has_moved = false;
    for (; direct_.try_finish_one(); has_moved = true)
        sink_.on_direct_access_done(peer());
    has_moved |= take_packets();
    has_moved |= report_bulk();
    if (qps_.has_ended())
        return has_moved;
    if (const StreamPosition delivered = sender_.delivered(); delivered != reported_delivered_) {
        reported_delivered_ = delivered;
        sink_.on_delivered(peer());
    }
    // A peer that does not read is owed one confirmation, not a pile.
    if (!direct_.owes_confirmation() || sender_.has_control(PacketKind::confirmation))
        return has_moved;
    sender_.queue_control(PacketKind::confirmation, bytes_of(direct_.take_confirmation()));
    return has_moved;
}

bool RcConnection::report_bulk()
{
    bool has_moved = false;
    while (!is_bulk_withdrawn_) {
        if (const std::optional<RangeReads::Outcome> outcome = reads_.take_outcome())
            sink_.on_range_read(peer(), outcome->read, outcome->has_succeeded);
        else if (const std::optional<LoanId> loan = loans_ ? loans_->advance() : std::nullopt)
            sink_.on_loan_released(peer(), *loan);
        else
            break;
        has_moved = true;
    }
    if (has_refused_read_ && !is_over_ && (!holds_direct_accesses_ || direct_.empty())) {
        has_refused_read_ = holds_direct_accesses_ = false;
        sink_.on_room_to_read(peer());
    }
    return has_moved;
}

bool RcConnection::take_packets()
{
    bool has_any = false;
    while (receiving_->try_take_packet([&](PacketKind kind, Bytes body) {
        if (!is_over_)
            take_packet(kind, body);
    }))
        has_any = true;
    return has_any;
}

void RcConnection::take_packet(PacketKind kind, Bytes body)
{
    if (kind == PacketKind::stream) [[likely]]
        return sink_.on_bytes(peer(), body);
    if (keys_.try_take(kind, body)) {
        is_open_ = keys_.has_grants();
        if (kind == PacketKind::revocation)
            direct_.on_revocation();
    } else if (kind == PacketKind::confirmation) {
        grants().on_confirmation(body_as<std::uint64_t>(body));
    } else if (kind == PacketKind::widen) {
        qps_.wish_for_more();
    } else if (kind == PacketKind::moved) {
        receiving_ = &qps_.successor_of(*receiving_);
    } else {
        throw Error(EPROTO, "it sent a packet of the unknown kind ", static_cast<int>(kind));
    }
}

void RcConnection::widen()
{
    if (wireup_->widen() == Wireup::Widening::is_up_to_peer &&
        !sender_.has_control(PacketKind::widen))
        sender_.queue_control(PacketKind::widen);
}

// ---- Lending

Loans& RcConnection::loans()
{
    if (!loans_)
        loans_ = std::make_unique<Loans>(qps_, endpoint_.mr_cache, sender_, wireup_->epoch());
    return *loans_;
}

RemoteMemory RcConnection::lend(LoanId loan, UserBuffer buffer)
{
    try {
        return buffer.bytes.size() > traits.copy_max ? loans().lend(loan, buffer) : RemoteMemory{};
    } catch (const std::bad_alloc&) {
        return {};
    }
}

// ---- What cannot be repeated

std::size_t RcConnection::start(std::span<const DirectAccess> accesses)
{
    if (holds_direct_accesses_ || reads_.has(PayloadKind::write))
        return 0;
    if (may_refuse() || reads_.has(PayloadKind::reply))
        accesses = {accesses.begin(), std::ranges::find(accesses, false, &DirectAccess::is_read)};
    return direct_.start(accesses);
}

bool RcConnection::try_start(RangeRead& read)
{
    if (read.kind == PayloadKind::write && may_refuse()) {
        reads_.decline(read);
        return true;
    }
    const bool must_wait = read.kind == PayloadKind::write
                               ? direct_.is_moving()
                               : read.kind == PayloadKind::reply && direct_.is_writing();
    if (!must_wait && reads_.try_start(read))
        return true;
    holds_direct_accesses_ |= must_wait;
    has_refused_read_ = true;
    if (reads_.empty())
        qps_.schedule();
    return false;
}

// For work that needs no processor at the peer. Returns whether it has finished.
bool RcConnection::await_adapter(Duration patience, auto is_busy)
{
    for (Instant deadline = never; is_busy();) {
        deadline = std::min(deadline, Clock::now() + patience);
        if (qps_.has_ended() || Clock::now() >= deadline)
            return false;
        std::this_thread::yield();
        for (const auto& qp : qps_.all())
            qp->rail().collect();
    }
    return true;
}

bool RcConnection::await_writes(Duration patience)
{
    const auto is_write = [](const RangeRead& read) { return read.kind == PayloadKind::write; };
    return await_adapter(patience,
                         [&] { return direct_.is_writing() || reads_.is_filling(is_write); });
}

// A window cannot be destroyed while a work request names it.
bool RcConnection::await_windows()
{
    return await_adapter(patience_, [&] {
        flush();
        return loans_ && !loans_->is_settled();
    });
}

// ---- Taking memory back. Work in flight cannot be, except with the connection.

void RcConnection::revoke(LoanId loan)
{
    await_writes(patience_) && await_windows() ? loans_->revoke(loan) : cut();
}

void RcConnection::cancel(RangeRead& read)
{
    const auto is_this = [&](const RangeRead& other) { return &other == &read; };
    if (!await_adapter(patience_, [&] { return reads_.is_filling(is_this); }))
        cut();
    reads_.forget(read);
}

void RcConnection::withdraw()
{
    is_bulk_withdrawn_ = true;
    const auto is_filling = [&] { return reads_.is_filling([](auto&) { return true; }); };
    if (qps_.has_ended() || !await_adapter(patience_, is_filling) ||
        (loans_ && !(await_writes(patience_) && await_windows())))
        cut();
    else if (loans_)
        loans_->revoke_all();
    reads_.forget_all();
}

// ---- Regions

Grants& RcConnection::grants()
{
    if (!grants_)
        grants_ = std::make_unique<Grants>(qps_, endpoint_.regions, sender_);
    return *grants_;
}

void RcConnection::share(const SharedRegion& region)
{
    if (grants().try_resume([this] { endpoint_.review_regions(); }))
        grants_->share(region);
}

void RcConnection::revoke_grant(std::uint64_t key)
{
    try {
        if (grants_)
            grants_->revoke(key);
    } catch (const std::bad_alloc&) {
        cut();
    }
}

void RcConnection::suspend_grant(std::uint64_t key)
{
    if (grants_ && grants_->has(key))
        grants_->engage();
    revoke_grant(key);
}

void RcConnection::withdraw_grant(std::uint64_t key, Instant deadline)
{
    if (!grants_ || !grants_->keeps_alive(key))
        return;
    await_adapter(deadline - Clock::now(),
                  [&] { return grants_->is_engaging() && !has_hung_up(oob_.fd()); });
    if (!await_writes(patience_))
        return cut();
    grants_->let_die(key);
    try {
        if (!grants_->empty())
            grants_->try_resume([this] { endpoint_.review_regions(); });
        flush();
    } catch (const std::bad_alloc&) {
        cut();
    }
}

// ---- Ending

void RcConnection::cut()
{
    if (grants_)
        grants_->stand_down();
    qps_.stop();
    if (loans_)
        loans_->drop_all();
    qps_.halt();
    if (grants_)
        grants_->drop_all();
}

void RcConnection::drain()
{
    try {
        await_writes(wait_after_hangup);
        cut();
        handle_completions();
    } catch (const std::exception& error) {
        sink_.on_exception(peer(), error);
    }
}

Unreported RcConnection::halt()
{
    is_over_ = true;
    cut();
    if (reads_.has(PayloadKind::write))
        sink_.on_placement_broken(peer());
    return direct_.drop_all();
}

} // namespace weft::verbs
