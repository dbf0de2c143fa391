#include "link/verbs/rc_connection.h"

#include "link/ip_socket.h"

namespace weft::verbs {
namespace {

using namespace std::chrono_literals;

// For the adapter's last word on writes, which a hangup on the socket may overtake.
constexpr Duration wait_after_hangup = 100ms;

constexpr std::string_view start_afresh = "its queue pairs must start afresh";

} // namespace

RcConnection::RcConnection(Link& link, EndpointState& endpoint, ConnectParams& params)
    : Connection(link, params.peer, FarEnd::of(params.socket.get()).is_within_host),
      ListHook<EndpointState>{}, sink_(link.sink()), endpoint_(endpoint),
      patience_(retry_time(params.user.settings)),
      oob_(link.control(), std::move(params.socket), EPOLLRDHUP,
           [this] { sink_.interrupt(peer(), "its connection was closed", Clock::now()); }),
      keepalive_(oob_.fd(), params.user.settings.timeout),
      qps_(static_cast<CmSetup&>(params.setup).finish(std::bit_cast<Rails>(params.address))),
      sender_(*qps_, endpoint.mr_cache, params.is_active), direct_(*qps_, endpoint.mr_cache),
      receiver_(*qps_, endpoint.mr_cache, sender_, direct_, sink_, peer())
{
    qps_->progress = [this] { return progress(); };
    sender_.flush();
    endpoint_.connections.push_back(*this);
}

RcConnection::~RcConnection()
{
    qps_->halt(); // before the buffers and the registrations go
    endpoint_.connections.remove(*this);
}

Connection::Written RcConnection::write(Outbox& outbox, bool is_awaited)
{
    std::array<iovec, 64> storage;
    const BufferView bytes = gather(outbox, storage);
    return {bytes.size, sender_.write(bytes, is_awaited)};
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
        // First, so that an ack gets the time of one poll to find a packet to travel with.
        const bool is_flushed = sender_.flush();
        const bool has_moved = handle_completions();
        if (qps_->has_ended()) {
            drain();
            const std::string_view fault = qps_->fault();
            if (!is_over_)
                sink_.on_disconnected(peer(), fault.empty() ? start_afresh : fault);
            return true;
        }
        if (!is_flushed || receiver_.awaits_room())
            qps_->schedule();
        return has_moved;
    } catch (const std::exception& error) {
        sink_.on_exception(peer(), error);
        return true;
    }
}

bool RcConnection::handle_completions()
{
    bool has_moved = false;
    for (; direct_.try_finish_one(); has_moved = true)
        sink_.on_direct_access_done(peer());
    if (!qps_->has_ended())
        sender_.release_read_buffers();
    if (!is_over_)
        has_moved |= receiver_.advance();
    for (; const BufferPtr packet = qps_->take_packet(); has_moved = true) {
        if (!is_over_)
            take_packet(packet->kind, {packet->data, packet->size});
    }
    if (qps_->has_ended())
        return has_moved;
    if (sender_.is_delivered())
        sink_.on_delivered(peer());
    if (!direct_.advance(allowed())) {
        sink_.on_direct_accesses_returned(peer());
        has_moved = true;
    }
    is_open_ = direct_.has_grants();
    if (sender_.has_control()) // A peer that does not read is owed one confirmation, not a pile.
        return has_moved;
    if (const std::optional<std::uint64_t> revocations = direct_.take_confirmation())
        sender_.queue_control(PacketKind::confirmation, bytes_of(*revocations));
    return has_moved;
}

void RcConnection::take_packet(PacketKind kind, Bytes body)
{
    if (kind == PacketKind::stream || kind == PacketKind::remote_buffer)
        return receiver_.take(kind, body);
    if (kind == PacketKind::grant)
        direct_.on_grant(body_as<Grant>(body));
    else if (kind == PacketKind::revocation)
        direct_.on_revocation(body_as<std::uint64_t>(body));
    else if (kind == PacketKind::confirmation)
        on_confirmation(body_as<std::uint64_t>(body));
    else if (kind != PacketKind::ack)
        throw Error(EPROTO, "it sent a packet of the unknown kind ", static_cast<int>(kind));
    is_open_ = direct_.has_grants();
}

// ---- Writes

DirectAccesses::Allowed RcConnection::allowed() const
{
    using Allowed = DirectAccesses::Allowed;
    if (receiver_.has_remote_buffer())
        return receiver_.has_write() ? Allowed::nothing : Allowed::reads;
    const bool may_refuse =
        sender_.has_revoked_buffers() ||
        std::ranges::any_of(revoked_, [](const Revoked& revoked) { return !revoked.region; });
    return may_refuse ? Allowed::reads : Allowed::all;
}

// For work that needs no processor at the peer. Returns whether it has finished.
bool RcConnection::await_adapter(Duration patience, auto is_busy)
{
    const Instant deadline = Clock::now() + patience;
    while (is_busy()) {
        if (qps_->has_ended() || Clock::now() >= deadline)
            return false;
        std::this_thread::yield();
        for (const auto& qp : qps_->all())
            qp->rail().collect();
    }
    return true;
}

bool RcConnection::await_writes(Duration patience)
{
    return await_adapter(patience, [&] {
        const bool is_writing = direct_.is_writing();
        if (is_writing)
            direct_.request_acknowledgement();
        return is_writing || (receiver_.has_write() && receiver_.is_filling());
    });
}

void RcConnection::await_placement()
{
    if (!await_adapter(patience_, [&] { return receiver_.is_filling(); }))
        cut();
}

// ---- Ending

void RcConnection::cut()
{
    qps_->halt();
    sender_.drop_buffers();
    revoked_.clear();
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
    if (receiver_.is_placing())
        sink_.on_placement_broken(peer());
    return direct_.drop_all();
}

// ---- Regions

void RcConnection::share(const SharedRegion& region)
{
    if (granted_.contains(region.key) || granted_.size() == most_grants)
        return;
    if (const auto pinned = endpoint_.regions.pin(region, *qps_)) {
        granted_.emplace(region.key, pinned);
        sender_.queue_control(PacketKind::grant,
                              bytes_of(endpoint_.regions.grant(region, *pinned, *qps_)));
    }
}

void RcConnection::revoke(std::uint64_t key)
{
    const auto granted = granted_.extract(key);
    if (!granted || qps_->has_ended())
        return;
    try {
        revoked_.push_back({key, granted.mapped().lock()});
        sender_.queue_control(PacketKind::revocation, bytes_of(key));
        sender_.flush();
    } catch (const std::bad_alloc&) {
        cut();
    }
}

void RcConnection::on_confirmation(std::uint64_t revocations)
{
    if (qps_->has_ended())
        return;
    if (revocations - confirmed_ > revoked_.size())
        throw Error(EPROTO, "it confirmed revocations that were not sent to it");
    for (; confirmed_ < revocations; ++confirmed_)
        revoked_.pop_front();
}

void RcConnection::withdraw(std::uint64_t key)
{
    revoke(key);
    const auto is_alive = [&](const Revoked& revoked) {
        return revoked.key == key && revoked.region;
    };
    if (std::ranges::any_of(revoked_, is_alive) && !await_writes(patience_))
        return cut();
    for (Revoked& revoked : revoked_) {
        if (is_alive(revoked))
            revoked.region.reset();
    }
}

// Work in flight cannot be taken back, except with the connection, and that would leave writes in
// doubt. This side's own sends and writes stay readable, since their buffers must stay anyway.
void RcConnection::withdraw(Extent memory)
{
    try {
        if (!qps_->has_ended())
            sender_.release_read_buffers();
    } catch (const Error&) {
        return cut();
    }
    const StreamSender::Predicate is_reply = [&](Extent buffer) {
        return buffer.overlaps(memory) && sink_.is_replying_from(peer(), buffer);
    };
    if ((sender_.has_advertised(is_reply) && !await_writes(patience_)) ||
        !await_adapter(patience_, [&] { return receiver_.is_filling(memory); }))
        return cut();
    sender_.revoke_buffers(is_reply);
}

} // namespace weft::verbs
