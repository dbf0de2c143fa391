#include "engine/dispatcher.h"

#include <optional>

namespace weft {
namespace {

using Fate = PendingOp::Fate;

// For each peer.
constexpr std::size_t most_pending = 1024;

// The messages before such an RMA operation must have been matched. A send asks behind its own RTS
// instead, since their receiver may be waiting for it first.
bool needs_match_query(const Peer& peer, std::uint64_t flags)
{
    return (flags & FI_FENCE) && (flags & FI_MATCH_COMPLETE) && (flags & (FI_RMA | FI_ATOMIC)) &&
           !peer.pending.has_queried_matches;
}

bool is_fenced_off(const Peer& peer, std::uint64_t flags)
{
    return (flags & FI_FENCE) && (peer.has_incomplete() || needs_match_query(peer, flags));
}

// The receiver of a message may go on to change what a long read is still fetching.
bool must_wait(const Peer& peer, const SendRequest& request)
{
    return is_fenced_off(peer, request.flags) || !peer.pending.direct.empty() ||
           peer.blockers.long_reads > 0;
}

bool must_wait(const Peer& peer, const RmaRequest& request)
{
    return is_fenced_off(peer, request.flags) || Initiator::must_wait(peer, request) ||
           !peer.pending.direct.empty();
}

// Whether the peer is known to have dealt with every operation that has gone into the stream.
bool has_caught_up(const Peer& peer)
{
    return !peer.initiator.has_incomplete() &&
           peer.own_end <= std::max(peer.outbox.released(), peer.initiator.replied_end());
}

// Empty unless the request could go by the peer's direct path now.
std::optional<DirectAccess> as_direct(const Peer& peer, const RmaRequest& request)
{
    if (!peer.direct_path || !peer.direct_path->is_open() ||
        (request.flags & (FI_ATOMIC | FI_REMOTE_CQ_DATA)) || request.ranges.size() != 1 ||
        request.remote_layout || request.source.generic || request.result.generic ||
        !has_caught_up(peer) || peer.sender.has_payload_to_land() ||
        is_fenced_off(peer, request.flags))
        return std::nullopt;
    const bool is_read = request.flags & FI_READ;
    const DirectAccess access{is_read ? request.result : request.source, request.ranges.front(),
                              is_read};
    return peer.direct_path->reaches(access) ? std::optional{access} : std::nullopt;
}

std::optional<DirectAccess> as_direct(const Peer&, const SendRequest&)
{
    return std::nullopt;
}

std::optional<DirectAccess> as_direct(const PendingOp& operation)
{
    const auto* request = std::get_if<RmaRequest>(&operation.request());
    return request ? as_direct(*operation.peer(), *request) : std::nullopt;
}

// A small message's buffer is free when its call returns, unless a fence says to read it later.
SendRequest for_later(const Peer& peer, SendRequest request)
{
    if (request.payload.size <= inject_size && !(request.flags & FI_FENCE) &&
        peer.pending.fences == 0)
        request.flags |= FI_INJECT;
    return request;
}

const RmaRequest& for_later(const Peer&, const RmaRequest& request)
{
    return request;
}

// A read in doubt can be repeated, unless a write that is to follow it may have run.
void settle_fates(const List<PendingOp>& accesses, const Unreported& unreported)
{
    std::size_t count = 0;
    std::size_t unrepeatable = 0;
    accesses.for_each([&](const PendingOp& access) {
        if (++count <= unreported.done + unreported.in_doubt && !(access.flags() & FI_READ))
            unrepeatable = count;
    });
    count = 0;
    accesses.for_each([&](PendingOp& access) {
        if (++count <= unreported.done)
            access.fate = Fate::done;
        else if (count <= unrepeatable)
            access.fate = unreported.is_cut_short ? Fate::cut_short : Fate::in_doubt;
    });
}

int stall(const Peer& peer)
{
    peer.count(Counter::stalls) += 1;
    return -FI_EAGAIN;
}

} // namespace

template <class Half, class Request>
int Dispatcher::submit_to(Half& half, Peer& peer, const Request& request)
{
    if (peer.has_ended()) {
        half.fail(peer, request, peer.error, peer.cause);
    } else if (!peer.pending.queue.empty() || must_wait(peer, request) ||
               as_direct(peer, request) || (has_promised_room() && !half.has_room(peer, request))) {
        if (peer.blockers.pending_ops >= most_pending && !has_promised_room())
            return stall(peer);
        add_pending(std::make_unique<PendingOp>(&peer, for_later(peer, request)));
    } else {
        if (!half.has_room(peer, request))
            return stall(peer);
        half.start(peer, request);
    }
    return 0;
}

int Dispatcher::submit(Peer& peer, const SendRequest& request)
{
    return submit_to(sender_, peer, request);
}

int Dispatcher::submit(Peer& peer, const RmaRequest& request)
{
    return submit_to(initiator_, peer, request);
}

void Dispatcher::submit(std::unique_ptr<PendingOp>& operation)
{
    Peer& peer = *operation->peer();
    if (peer.has_ended())
        fail(*operation, peer.error, peer.cause);
    else if (!peer.pending.queue.empty() || as_direct(*operation) || !try_start(*operation))
        add_pending(std::move(operation));
}

std::size_t Dispatcher::promise_room(std::size_t depth)
{
    promised_depth_ = std::max(promised_depth_, depth);
    return depth - std::min(depth, under_way());
}

template <class Visit>
auto Dispatcher::with_half(const PendingOp& operation, Visit visit)
{
    const auto* send = std::get_if<SendRequest>(&operation.request());
    return send ? visit(sender_, *send)
                : visit(initiator_, std::get<RmaRequest>(operation.request()));
}

bool Dispatcher::try_start(const PendingOp& operation)
{
    Peer& peer = *operation.peer();
    return with_half(operation, [&](auto& half, const auto& request) {
        if (must_wait(peer, request) || !half.has_room(peer, request))
            return false;
        half.start(peer, request);
        return true;
    });
}

void Dispatcher::fail(const PendingOp& operation, int error, std::string_view cause)
{
    with_half(operation, [&](auto& half, const auto& request) {
        half.fail(*operation.peer(), request, error, cause);
    });
}

void Dispatcher::conclude(const PendingOp& operation)
{
    if (operation.fate == Fate::done) {
        initiator_.succeed(*operation.peer(), std::get<RmaRequest>(operation.request()));
    } else if (operation.fate == Fate::cut_short) {
        fail(operation, FI_ECANCELED, "the region was closed during the transfer");
    } else {
        fail(operation, FI_ECONNABORTED,
             "its connection broke during an RDMA write, which may have taken effect and so is "
             "not repeated");
    }
}

void Dispatcher::add_pending(std::unique_ptr<PendingOp> operation)
{
    operation->peer()->pending.queue.push_back(*operation);
    on_queued(*operation.release());
}

void Dispatcher::on_queued(PendingOp& operation)
{
    Peer& peer = *operation.peer();
    ++peer.blockers.pending_ops;
    peer.pending.fences += operation.flags() & FI_FENCE ? 1 : 0;
    ++waiting_;
    ready_list_.add(peer);
}

std::unique_ptr<PendingOp> Dispatcher::dequeue(PendingOp& operation)
{
    Peer& peer = *operation.peer();
    peer.pending.queue.remove(operation);
    --peer.blockers.pending_ops;
    peer.pending.fences -= operation.flags() & FI_FENCE ? 1 : 0;
    peer.pending.has_queried_matches = false;
    --waiting_;
    return std::unique_ptr<PendingOp>{&operation};
}

void Dispatcher::resume(Peer& peer)
{
    for (PendingOp* next = peer.pending.queue.front(); next;) {
        PendingOp& operation = *std::exchange(next, peer.pending.queue.after(*next));
        if (operation.fate != Fate::unstarted) {
            if (peer.state != PeerState::open)
                break;
            conclude(operation);
            dequeue(operation);
            continue;
        }
        if (needs_match_query(peer, operation.flags()) && !peer.has_incomplete()) {
            Sender::query_matches(peer);
            peer.pending.has_queried_matches = true;
        }
        const std::optional<DirectAccess> access = as_direct(operation);
        if (access && peer.direct_path->try_start(*access)) {
            peer.pending.direct.push_back(*dequeue(operation).release());
            ++direct_count_;
        } else if (try_start(operation)) {
            dequeue(operation);
        } else {
            break;
        }
    }
}

void Dispatcher::start_injects(Peer& peer)
{
    for (PendingOp* next = peer.pending.queue.front(); next;) {
        PendingOp& operation = *std::exchange(next, peer.pending.queue.after(*next));
        const std::uint64_t flags = operation.flags();
        const bool is_void = operation.fate != Fate::unstarted ||
                             ((flags & FI_RMA) && (flags & FI_READ) && !(flags & FI_FENCE));
        if (!is_void) {
            if (!(flags & FI_INJECT) ||
                ((flags & FI_FENCE) && (peer.sender.awaits_cts() || peer.sender.is_streaming())))
                return;
            with_half(operation,
                      [&](auto& half, const auto& request) { half.start(peer, request); });
        }
        dequeue(operation);
    }
}

bool Dispatcher::has_pending_inject(const Peer& peer)
{
    bool has_one = false;
    for (const List<PendingOp>* ops : {&peer.pending.queue, &peer.pending.direct})
        ops->for_each([&](const PendingOp& op) { has_one |= (op.flags() & FI_INJECT) != 0; });
    return has_one;
}

void Dispatcher::on_direct_access_done(Peer& peer)
{
    PendingOp& operation = *peer.pending.direct.front();
    peer.pending.direct.remove(operation);
    --direct_count_;
    const std::unique_ptr<PendingOp> owner{&operation};
    initiator_.succeed(peer, std::get<RmaRequest>(operation.request()));
}

void Dispatcher::on_direct_accesses_returned(Peer& peer)
{
    requeue_direct(peer);
    ready_list_.add_urgent(peer);
}

void Dispatcher::recall(Peer& peer)
{
    if (DirectPath* path = std::exchange(peer.direct_path, nullptr))
        settle_fates(peer.pending.direct, path->halt());
    requeue_direct(peer);
}

void Dispatcher::requeue_direct(Peer& peer)
{
    while (PendingOp* operation = peer.pending.direct.back()) {
        peer.pending.direct.remove(*operation);
        --direct_count_;
        peer.pending.queue.push_front(*operation);
        on_queued(*operation);
    }
}

void Dispatcher::on_lost(Peer& peer)
{
    peer.pending.queue.for_each([&](PendingOp& operation) {
        if (operation.fate == Fate::done)
            conclude(operation);
        else
            fail(operation, peer.error, peer.cause);
        dequeue(operation);
    });
}

} // namespace weft
