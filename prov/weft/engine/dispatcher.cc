#include "engine/dispatcher.h"

#include <rdma/fi_domain.h>

#include <optional>

namespace weft {
namespace {

using Fate = PendingOp::Fate;
using Request = PendingOp::Request;

constexpr std::size_t most_pending = 1024;  // for each peer
constexpr std::size_t most_in_a_batch = 16; // for the direct path
constexpr std::uint8_t most_messages_between_accesses = 8;

// The messages before such an RMA operation must have been matched. A send asks behind its own RTS
// instead, since their receiver may be waiting for it first.
bool needs_match_query(const Peer& peer, std::uint64_t flags)
{
    return (flags & FI_FENCE) && (flags & FI_MATCH_COMPLETE) && (flags & (FI_RMA | FI_ATOMIC)) &&
           !peer.pending.has_queried_matches;
}

bool is_plain_read(std::uint64_t flags)
{
    return (flags & FI_RMA) && (flags & FI_READ);
}

bool is_fenced_off(const Peer& peer, std::uint64_t flags)
{
    return (flags & FI_FENCE) && (peer.has_incomplete() || needs_match_query(peer, flags));
}

bool must_wait(const Peer& peer, const Request& request)
{
    if (is_fenced_off(peer, PendingOp::flags_of(request)) || !peer.pending.direct.empty())
        return true;
    // The receiver of a message may go on to change what a long read is still fetching.
    const auto* rma = std::get_if<RmaRequest>(&request);
    return rma ? Initiator::must_wait(peer, *rma)
               : peer.blockers.long_reads > 0 || peer.blockers.long_writes > 0;
}

// Whether the peer is known to have dealt with every operation that has gone into the stream.
bool has_caught_up(const Peer& peer)
{
    return !peer.initiator.has_incomplete() &&
           peer.own_end <= std::max(peer.outbox.released(), peer.initiator.replied_end());
}

std::uint64_t word_in(BufferView buffer)
{
    std::uint64_t word = 0;
    Cursor{buffer}.read(std::as_writable_bytes(std::span{&word, 1}));
    return word;
}

// Empty unless it is of a kind that adapters have.
std::optional<DirectAtomic> as_direct_atomic(const RmaRequest& request)
{
    if ((request.datatype != FI_INT64 && request.datatype != FI_UINT64) ||
        request.source.size != sizeof(std::uint64_t) ||
        (request.op != FI_SUM && request.op != FI_CSWAP))
        return std::nullopt;
    DirectAtomic atomic{word_in(request.source), std::nullopt};
    if (request.op == FI_CSWAP)
        atomic.compare = word_in(request.compare);
    return atomic;
}

BufferView local_buffer_of(const RmaRequest& request)
{
    return request.flags & (FI_READ | FI_ATOMIC) ? request.result : request.source;
}

// Empty unless the request could go by the peer's direct path now.
std::optional<DirectAccess> as_direct(const Peer& peer, const Request& request)
{
    const auto* rma = std::get_if<RmaRequest>(&request);
    if (!rma || !peer.direct_path || !peer.direct_path->is_open() ||
        (rma->flags & FI_REMOTE_CQ_DATA) || rma->ranges.size() != 1 || rma->remote_layout ||
        rma->source.generic || rma->compare.generic || rma->result.generic ||
        !has_caught_up(peer) || peer.has_payload_to_land() || is_fenced_off(peer, rma->flags))
        return std::nullopt;
    DirectAccess access{local_buffer_of(*rma), rma->ranges.front(), is_plain_read(rma->flags),
                        has_descriptor(rma->flags)};
    if ((rma->flags & FI_ATOMIC) && !(access.atomic = as_direct_atomic(*rma)))
        return std::nullopt;
    return peer.direct_path->reaches(access) ? std::optional{access} : std::nullopt;
}

// Reads the device memory that starting or injecting the request will copy at once.
std::optional<Error> load_sources(const Peer& peer, const Request& request)
{
    const auto* rma = std::get_if<RmaRequest>(&request);
    const std::size_t most =
        rma && (rma->flags & FI_ATOMIC) ? SIZE_MAX : std::max(inject_size, peer.link.copy_max);
    for (const BufferView& source : {rma ? rma->source : std::get<SendRequest>(request).payload,
                                     rma ? rma->compare : BufferView{}}) {
        if (auto fault =
                source.generic && source.size <= most ? source.generic->load() : std::nullopt)
            return fault;
    }
    return std::nullopt;
}

// A read in doubt can be repeated, unless a write that is to follow it may have run.
void settle_fates(const List<PendingOp>& ops, const Unreported& unreported)
{
    std::size_t count = 0;
    std::size_t unrepeatable = 0;
    ops.for_each([&](const PendingOp& op) {
        if (++count <= unreported.done + unreported.in_doubt && !is_plain_read(op.flags()))
            unrepeatable = count;
    });
    count = 0;
    ops.for_each([&](PendingOp& op) {
        if (++count <= unreported.done)
            op.fate = Fate::done;
        else if (count <= unrepeatable)
            op.fate = unreported.is_cut_short ? Fate::cut_short : Fate::in_doubt;
    });
}

} // namespace

auto Dispatcher::with_half(const Request& request, auto visit)
{
    const auto* send = std::get_if<SendRequest>(&request);
    return send ? visit(sender_, *send) : visit(initiator_, std::get<RmaRequest>(request));
}

int Dispatcher::submit(Peer& peer, Request request)
{
    if (peer.has_ended()) {
        fail(peer, request, peer.error, peer.cause);
        return 0;
    }
    if (std::holds_alternative<RmaRequest>(request))
        peer.sender.messages_to_ask = most_messages_between_accesses;
    std::optional<DirectAccess> access;
    if (peer.pending.queue.empty() && (access = as_direct(peer, request)) &&
        try_start_directly(peer, request, *access))
        return 0;
    const bool queues = access || !peer.pending.queue.empty() || must_wait(peer, request);
    if (!queues && try_start(peer, request))
        return 0;
    if (!has_promised_room() && (!queues || peer.blockers.pending_ops >= most_pending)) {
        peer.count(Counter::stalls) += 1;
        return -FI_EAGAIN;
    }
    // A small message's buffer is free when its call returns, unless a fence says to read it later.
    if (auto* send = std::get_if<SendRequest>(&request);
        send && send->payload.size <= inject_size && !(send->flags & FI_FENCE) &&
        peer.pending.fences == 0)
        send->flags |= FI_INJECT;
    if ((PendingOp::flags_of(request) & FI_INJECT) && fails_to_load(peer, request))
        return 0;
    peer.pending.queue.push_back(adopt(make_op(peer, request)));
    return 0;
}

void Dispatcher::submit(std::unique_ptr<PendingOp>& op)
{
    Peer& peer = *op->peer();
    if (peer.has_ended())
        fail(peer, op->request(), peer.error, peer.cause);
    else if (!peer.pending.queue.empty() || must_wait(peer, op->request()) ||
             as_direct(peer, op->request()) || !try_start(peer, op->request()))
        peer.pending.queue.push_back(adopt(std::move(op)));
}

std::size_t Dispatcher::promise_room(std::size_t depth)
{
    promised_depth_ = std::max(promised_depth_, depth);
    return depth - std::min(depth, under_way());
}

bool Dispatcher::try_start(Peer& peer, const Request& any)
{
    return with_half(any, [&](auto& half, const auto& request) {
        if (!half.has_room(peer, request))
            return false;
        if (!(request.flags & op_flag::wrapped) || !fails_to_load(peer, any))
            half.start(peer, request);
        return true;
    });
}

// If so, it has been reported.
bool Dispatcher::fails_to_load(Peer& peer, const Request& request)
{
    const std::optional<Error> fault = load_sources(peer, request);
    if (fault)
        fail(peer, request, fault->code(), fault->what());
    return fault.has_value();
}

void Dispatcher::fail(Peer& peer, const Request& any, int error, std::string_view cause)
{
    with_half(any,
              [&](auto& half, const auto& request) { half.fail(peer, request, error, cause); });
}

// For one that has been on the direct path.
void Dispatcher::conclude(Peer& peer, const Request& request, Fate fate)
{
    if (fate == Fate::done) {
        initiator_.succeed(peer, std::get<RmaRequest>(request));
    } else if (fate == Fate::cut_short) {
        fail(peer, request, FI_ECANCELED, "the region was closed during the transfer");
    } else {
        fail(peer, request, FI_ECONNABORTED,
             "its connection broke during an RDMA write or atomic, which may have taken effect "
             "and so is not repeated");
    }
}

// Counts one that is about to join its peer's queue.
PendingOp& Dispatcher::adopt(std::unique_ptr<PendingOp> op)
{
    Peer& peer = *op->peer();
    ++peer.blockers.pending_ops;
    peer.pending.fences += op->flags() & FI_FENCE ? 1 : 0;
    ++waiting_;
    ready_list_.add(peer);
    if (!peer.has_ended())
        ready_list_.awaited().include(peer);
    return *op.release();
}

std::unique_ptr<PendingOp> Dispatcher::dequeue(PendingOp& op)
{
    Peer& peer = *op.peer();
    peer.pending.queue.remove(op);
    --peer.blockers.pending_ops;
    peer.pending.fences -= op.flags() & FI_FENCE ? 1 : 0;
    peer.pending.has_queried_matches = false;
    --waiting_;
    return std::unique_ptr<PendingOp>{&op};
}

void Dispatcher::resume(Peer& peer)
{
    while (!peer.pending.queue.empty()) {
        PendingOp& op = peer.pending.queue.first();
        if (op.fate != Fate::unstarted) {
            if (peer.state != PeerState::open)
                break;
            conclude(peer, op.request(), op.fate);
            dequeue(op);
            continue;
        }
        if (needs_match_query(peer, op.flags()) && !peer.has_incomplete()) {
            Sender::query_matches(peer);
            peer.pending.has_queried_matches = true;
        }
        if (try_start_directly(peer))
            continue;
        if (must_wait(peer, op.request()) || !try_start(peer, op.request()))
            break;
        dequeue(op);
    }
}

// The short path, for one that waits for nothing.
bool Dispatcher::try_start_directly(Peer& peer, const Request& request, DirectAccess& access)
{
    if (PendingOp::flags_of(request) & FI_MORE)
        return false;
    std::unique_ptr<PendingOp> op = make_op(peer, request);
    access.local = local_buffer_of(std::get<RmaRequest>(op->request()));
    if (peer.direct_path->start({&access, 1}) == 0)
        return false;
    peer.pending.direct.push_back(*op.release());
    ++direct_count_;
    return true;
}

std::unique_ptr<PendingOp> Dispatcher::make_op(Peer& peer, const Request& request)
{
    if (spare_count_ == 0)
        return std::make_unique<PendingOp>(&peer, request);
    std::unique_ptr<PendingOp> op = std::move(spare_ops_[--spare_count_]);
    op->reuse(&peer, request);
    return op;
}

// As many from the front of the queue as will go together. Returns whether that was any.
bool Dispatcher::try_start_directly(Peer& peer)
{
    List<PendingOp>& queue = peer.pending.queue;
    accesses_.clear();
    for (const PendingOp* op = queue.front(); op && accesses_.size() < most_in_a_batch;
         op = queue.after(*op)) {
        const bool is_fenced = !accesses_.empty() && (op->flags() & FI_FENCE);
        const std::optional<DirectAccess> access = as_direct(peer, op->request());
        if (!access || is_fenced || op->fate != Fate::unstarted)
            break;
        accesses_.push_back(*access);
    }
    const std::size_t count = accesses_.empty() ? 0 : peer.direct_path->start(accesses_);
    for (std::size_t i = 0; i < count; ++i)
        peer.pending.direct.push_back(*dequeue(queue.first()).release());
    direct_count_ += count;
    return count > 0;
}

void Dispatcher::start_injects(Peer& peer)
{
    for (PendingOp* next = peer.pending.queue.front(); next;) {
        PendingOp& op = *std::exchange(next, peer.pending.queue.after(*next));
        const std::uint64_t flags = op.flags();
        const bool is_void =
            op.fate != Fate::unstarted || (is_plain_read(flags) && !(flags & FI_FENCE));
        if (!is_void) {
            if (!(flags & FI_INJECT) || peer.blockers.long_writes > 0 ||
                ((flags & FI_FENCE) && (!peer.sender.offered().empty() || peer.owes_payload())))
                return;
            with_half(op.request(),
                      [&](auto& half, const auto& request) { half.start(peer, request); });
        }
        dequeue(op);
    }
}

bool Dispatcher::has_pending_inject(const Peer& peer)
{
    bool has_one = false;
    for (const List<PendingOp>* ops : {&peer.pending.queue, &peer.pending.direct})
        ops->for_each([&](const PendingOp& op) { has_one |= (op.flags() & FI_INJECT) != 0; });
    return has_one;
}

std::unique_ptr<PendingOp> Dispatcher::take_direct(PendingOp& op)
{
    List<PendingOp>::remove(op);
    --direct_count_;
    return std::unique_ptr<PendingOp>{&op};
}

void Dispatcher::on_direct_access_done(Peer& peer)
{
    std::unique_ptr<PendingOp> op = take_direct(peer.pending.direct.first());
    conclude(peer, op->request(), Fate::done);
    op->let_go();
    if (spare_count_ < spare_ops_.size())
        spare_ops_[spare_count_++] = std::move(op);
}

void Dispatcher::recall(Peer& peer)
{
    if (DirectPath* path = std::exchange(peer.direct_path, nullptr))
        settle_fates(peer.pending.direct, path->halt());
    while (PendingOp* op = peer.pending.direct.back())
        peer.pending.queue.push_front(adopt(take_direct(*op)));
    ready_list_.add_urgent(peer);
}

void Dispatcher::on_lost(Peer& peer)
{
    peer.pending.queue.for_each([&](PendingOp& op) {
        if (op.fate == Fate::done)
            conclude(peer, op.request(), op.fate);
        else
            fail(peer, op.request(), peer.error, peer.cause);
        dequeue(op);
    });
}

} // namespace weft
