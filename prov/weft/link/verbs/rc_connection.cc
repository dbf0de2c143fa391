#include "link/verbs/rc_connection.h"

#include "base/log.h"

namespace weft::verbs {
namespace {

using namespace std::chrono_literals;

// Once one rail is connected. It is enough for the kernel to repeat a call.
constexpr Duration wait_for_more_rails = 5s;

// For the adapter's last word on writes, which a hangup on the socket may overtake.
constexpr Duration wait_after_hangup = 100ms;

constexpr std::string_view start_afresh = "its queue pairs must start afresh";

} // namespace

RcConnection::RcConnection(Shared& shared, EndpointState& endpoint, const RailTokens& tokens,
                           const Rails* theirs)
    : QueuePairSet(shared.ready_list, endpoint.counters), ListHook<InLink>{}, shared_(shared),
      endpoint_(endpoint), is_calling_(theirs), listed_(theirs ? *theirs : shared.rdma_cm.rails()),
      outflow_(*this, shared.mr_cache), direct_(*this, shared.mr_cache)
{
    try {
        theirs ? shared.rdma_cm.call(*this, tokens, *theirs) : shared.rdma_cm.expect(*this, tokens);
    } catch (...) {
        shared.rdma_cm.forget(*this);
        throw;
    }
}

RcConnection::~RcConnection()
{
    QueuePairSet::halt(); // before the buffers and the registrations go
    shared_.rdma_cm.forget(*this);
    if (peer_)
        endpoint_.started.remove(*this);
}

// ---- The handshake

bool RcConnection::is_settled(Instant now)
{
    if (rails() != Rails{})
        deadline_ = std::min(deadline_, now + wait_for_more_rails);
    const auto is_waiting = [](const auto& qp) {
        return qp->state() == QueuePair::State::connecting;
    };
    const auto is_late = [&](const auto& qp) {
        return is_waiting(qp) && now >= std::min(deadline_, qp->gives_up_at);
    };
    if (std::any_of(qps().begin(), qps().end(), is_late))
        shared_.rdma_cm.take_events(); // It may be this side that is slow.
    for (const auto& qp : qps()) {
        if (is_late(qp)) {
            qp->fail("the peer does not answer");
            has_gone_unanswered_ = true;
        }
    }
    return std::none_of(qps().begin(), qps().end(), is_waiting);
}

bool RcConnection::has_been_called()
{
    shared_.rdma_cm.take_events();
    return !qps().empty();
}

Rails RcConnection::rails() const
{
    Rails connected{};
    for (const auto& qp : qps()) {
        if (qp->state() == QueuePair::State::connected)
            connected[qp->place()] = listed_[qp->place()];
    }
    return connected;
}

void RcConnection::start(Peer& peer, const Rails& rails)
{
    shared_.rdma_cm.forget(*this);
    if (!fault().empty())
        log::warn(concat("a connection goes without one of its rails: ", fault()));
    QueuePairSet::start(rails);
    peer_ = &peer;
    endpoint_.started.push_back(*this);
    inflow_.emplace(*this, shared_.mr_cache, outflow_, direct_, shared_.sink, peer);
    if (!is_calling_) {
        outflow_.speak_first();
        outflow_.flush();
    }
}

// ---- News

bool RcConnection::attend()
{
    if (is_over_)
        return false;
    try {
        // First, so that a receipt gets the time of one poll to find a packet to travel with.
        const bool is_flushed = outflow_.flush();
        const bool has_moved = take_news();
        if (has_ended()) {
            drain();
            if (!is_over_)
                shared_.sink.on_disconnected(*peer_, fault().empty() ? start_afresh
                                                                     : std::string_view{fault()});
            return true;
        }
        if (!is_flushed || inflow_->awaits_room())
            call_for_attention();
        return has_moved;
    } catch (const std::exception& error) {
        shared_.sink.on_exception(*peer_, error);
        return true;
    }
}

bool RcConnection::take_news()
{
    bool has_moved = false;
    for (; direct_.try_finish_one(); has_moved = true)
        shared_.sink.on_direct_access_done(*peer_);
    if (!has_ended())
        outflow_.take_returns();
    if (!is_over_)
        has_moved |= inflow_->advance();
    for (; const Lease packet = QueuePairSet::take_packet(); has_moved = true) {
        if (!is_over_)
            take_packet(packet->kind, {packet->data, packet->size});
    }
    if (has_ended())
        return has_moved;
    if (outflow_.is_delivered())
        shared_.sink.on_delivered(*peer_);
    if (!direct_.advance(allowed())) {
        shared_.sink.on_direct_accesses_returned(*peer_);
        has_moved = true;
    }
    is_open_ = direct_.has_grants();
    if (outflow_.has_notices()) // A peer that does not read is owed one confirmation, not a pile.
        return has_moved;
    if (const std::optional<std::uint64_t> revocations = direct_.take_confirmation())
        outflow_.notify(PacketKind::confirmation, bytes_of(*revocations));
    return has_moved;
}

void RcConnection::take_packet(PacketKind kind, Bytes body)
{
    if (kind == PacketKind::stream || kind == PacketKind::loan)
        return inflow_->take(kind, body);
    if (kind == PacketKind::grant)
        direct_.on_grant(body_as<Grant>(body));
    else if (kind == PacketKind::revocation)
        direct_.on_revocation(body_as<std::uint64_t>(body));
    else if (kind == PacketKind::confirmation)
        on_confirmation(body_as<std::uint64_t>(body));
    else if (kind != PacketKind::receipt)
        throw Error(EPROTO, "it sent a packet of the unknown kind ", static_cast<int>(kind));
    is_open_ = direct_.has_grants();
}

// ---- Writes

DirectAccesses::Allowed RcConnection::allowed() const
{
    using Allowed = DirectAccesses::Allowed;
    if (inflow_->has_loan())
        return inflow_->has_write() ? Allowed::nothing : Allowed::reads;
    const bool may_refuse = outflow_.has_void_loans() ||
                            std::any_of(revoked_.begin(), revoked_.end(),
                                        [](const Revoked& revoked) { return !revoked.region; });
    return may_refuse ? Allowed::reads : Allowed::all;
}

// For work that needs no processor at the peer. Returns whether it has finished.
template <class IsBusy>
bool RcConnection::await_adapter(Duration patience, IsBusy is_busy)
{
    const Instant deadline = Clock::now() + patience;
    while (is_busy()) {
        if (has_ended() || Clock::now() >= deadline)
            return false;
        std::this_thread::yield();
        for (const auto& qp : qps())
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
        return is_writing || (inflow_->has_write() && inflow_->is_filling());
    });
}

void RcConnection::await_landing()
{
    if (!await_adapter(shared_.patience, [&] { return inflow_->is_filling(); }))
        cut();
}

// ---- Ending

void RcConnection::cut()
{
    QueuePairSet::halt();
    outflow_.drop_loans();
    revoked_.clear();
}

void RcConnection::drain()
{
    try {
        await_writes(wait_after_hangup);
        cut();
        take_news();
    } catch (const std::exception& error) {
        shared_.sink.on_exception(*peer_, error);
    }
}

Unreported RcConnection::halt()
{
    is_over_ = true;
    cut();
    if (inflow_->is_landing())
        shared_.sink.on_landing_broken(*peer_);
    return direct_.drop_all();
}

// ---- Regions

void RcConnection::share(const SharedRegion& region)
{
    if (granted_.contains(region.key) || granted_.size() == most_grants)
        return;
    if (const auto pinned = endpoint_.regions.pin(region, *this)) {
        granted_.emplace(region.key, pinned);
        outflow_.notify(PacketKind::grant,
                        bytes_of(endpoint_.regions.grant(region, *pinned, *this)));
    }
}

void RcConnection::revoke(std::uint64_t key)
{
    const auto granted = granted_.extract(key);
    if (!granted || has_ended())
        return;
    try {
        revoked_.push_back({key, granted.mapped().lock()});
        outflow_.notify(PacketKind::revocation, bytes_of(key));
        outflow_.flush();
    } catch (const std::bad_alloc&) {
        cut();
    }
}

void RcConnection::on_confirmation(std::uint64_t revocations)
{
    if (has_ended())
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
    if (std::any_of(revoked_.begin(), revoked_.end(), is_alive) && !await_writes(shared_.patience))
        return cut();
    for (Revoked& revoked : revoked_) {
        if (is_alive(revoked))
            revoked.region.reset();
    }
}

// Work in flight cannot be taken back, except with the connection, and that would leave writes in
// doubt. This side's own sends and writes keep their loans, since their buffers must stay anyway.
void RcConnection::withdraw(Extent memory)
{
    try {
        if (!has_ended())
            outflow_.take_returns();
    } catch (const Error&) {
        return cut();
    }
    const Outflow::Choice is_reply = [&](Extent loan) {
        return loan.overlaps(memory) && shared_.sink.is_replying_from(*peer_, loan);
    };
    if ((outflow_.has_lent(is_reply) && !await_writes(shared_.patience)) ||
        !await_adapter(shared_.patience, [&] { return inflow_->is_filling(memory); }))
        return cut();
    outflow_.void_loans(is_reply);
}

} // namespace weft::verbs
