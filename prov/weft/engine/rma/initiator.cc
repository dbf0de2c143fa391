#include "engine/rma/initiator.h"

#include "base/error.h"

namespace weft {
namespace {

void write_request(Peer& peer, const RmaRequest& request, std::uint32_t id, bool is_copied)
{
    Outbox& outbox = peer.outbox;
    const bool is_listed =
        request.ranges.size() > 1 || request.remote_layout || request.source.size > UINT32_MAX;
    if (is_listed) {
        for (const Range& range : request.ranges)
            outbox.append(bytes_of(RangeFrame{{FrameType::range}, range}));
    }
    if (const Layout* layout = request.remote_layout) {
        for (const auto& [count, stride] : layout->dimensions())
            outbox.append(bytes_of(DimensionFrame{{FrameType::dimension}, count, stride}));
        outbox.append(bytes_of(DimensionFrame{{FrameType::dimension}, layout->run(), 1}));
    }

    const Range range = is_listed ? Range{} : request.ranges.front();
    with_frame(request, range, id, [&](const auto& frame) {
        if (is_copied)
            outbox.append(bytes_of(frame), Cursor{request.source});
        else
            outbox.append_borrowing(bytes_of(frame), Cursor{request.source});
    });
    if (request.compare.size > 0)
        outbox.append({}, Cursor{request.compare});
}

struct Explanation {
    int error;
    std::string_view text;
};

// The error is 0 for a cause that does not exist.
Explanation explain(Denial cause)
{
    switch (cause) {
    case Denial::unknown_key:
        return {FI_EKEYREJECTED, "no open region has that key"};
    case Denial::out_of_range:
        return {FI_EFAULT, "that range is not within the region"};
    case Denial::not_readable:
        return {FI_EACCES, "the region lacks the right FI_REMOTE_READ"};
    case Denial::not_writable:
        return {FI_EACCES, "the region lacks the right FI_REMOTE_WRITE"};
    case Denial::misaligned:
        return {FI_EINVAL, "that memory is not aligned for the datatype, or the target cannot get "
                           "the lock that it needs"};
    case Denial::region_closed:
        return {FI_ECANCELED, "the region was closed during the transfer"};
    case Denial::not_a_target:
        return {FI_EACCES, "its endpoint lacks the capability FI_REMOTE_READ or FI_REMOTE_WRITE"};
    case Denial::no_queue:
        return {FI_ENOCQ, "its endpoint has no receive queue for the completion data"};
    case Denial::endpoint_closed:
        return {FI_ESHUTDOWN, "it is closing its endpoint"};
    case Denial::scattered:
        return {FI_EINVAL, "a layout must lie within one iovec of the region"};
    case Denial::interrupted:
        return {FI_ECONNABORTED, "the connection broke as the write was landing, so part of it may "
                                 "have taken effect and it is not repeated"};
    case Denial::none:
        break;
    }
    return {};
}

std::string describe_denial(const RmaOp& op)
{
    const char* rma_kind = op.awaits_reply() ? "a read" : "a write";
    return concat("it refused ", op.flags & FI_ATOMIC ? "an atomic" : rma_kind, " of ",
                  op.denied.size, " bytes at 0x", hex(op.denied.address), " with key 0x",
                  hex(op.denied.key), ": ", explain(op.denial).text);
}

} // namespace

void Initiator::start(Peer& peer, const RmaRequest& request)
{
    const bool is_copied = (request.flags & FI_ATOMIC) ||
                           request.source.size <= std::max(inject_size, peer.link.copy_max);
    if (has_data(request))
        peer.use_window();
    peer.outbox.reserve(range_limit * sizeof(RangeFrame) +
                        (Layout::most_dimensions + 1) * sizeof(DimensionFrame) + largest_header +
                        (is_copied ? request.source.size + request.compare.size : 0));
    ids_.reserve_one();
    ops_.reserve(1);

    write_request(peer, request, ids_.next_id(), is_copied);
    peer.own_end = peer.outbox.end();
    if (is_copied && !(request.flags & FI_READ))
        peer.copied_end = peer.outbox.end();
    track(peer, request);
    ready_list_.add(peer);
}

void Initiator::fail(Peer& peer, const RmaRequest& request, int error, std::string_view cause) const
{
    reporter_.fail_toward(peer, entry_for(request.context, request.flags), request.flags, error,
                          cause);
}

void Initiator::succeed(Peer& peer, const RmaRequest& request) const
{
    reporter_.succeed(entry_for(request.context, request.flags), request.flags, request.size());
    count(peer, request.flags, request.size());
    peer.count(Counter::direct_accesses) += 1;
}

void Initiator::on_connected(Peer& peer)
{
    // Until now there was no link to count them for.
    for (const List<RmaOp>* ops : {&peer.initiator.awaiting_ack_, &peer.initiator.awaiting_reply_})
        ops->for_each([&](const RmaOp& op) { count(peer, op.flags, op.size); });
}

RmaOp& Initiator::find(const Peer& peer, std::uint32_t id) const
{
    RmaOp* op = ids_.find(id);
    if (!op || &op->peer != &peer)
        throw Error(FI_EIO, "it answered request ", id, ", which is not under way");
    return *op;
}

RmaOp& Initiator::on_reply(Peer& peer, const ReplyFrame& frame)
{
    RmaOp& op = find(peer, frame.id);
    const std::uint64_t awaited = op.size - op.arrived;
    if (!op.awaits_reply())
        throw Error(FI_EIO, "it replied to request ", frame.id, ", which fetches nothing");
    if (frame.prefix.body_size > awaited)
        throw Error(FI_EIO, "it replied with ", frame.prefix.body_size, " bytes, not ", awaited);
    op.arrived += frame.prefix.body_size;
    return op;
}

void Initiator::on_replied(RmaOp& op)
{
    if (op.arrived == op.size)
        complete(op);
}

void Initiator::on_denial(Peer& peer, const DenialFrame& frame)
{
    RmaOp& op = find(peer, frame.id);
    if (explain(frame.cause).error == 0)
        throw Error(FI_EIO, "it gave the unknown cause ", static_cast<unsigned>(frame.cause));
    op.denial = frame.cause;
    op.denied = frame.range;
    // A write's buffer stays borrowed until the acknowledgement, which follows.
    if (op.awaits_reply())
        complete(op);
}

void Initiator::on_acknowledged(Peer& peer, StreamPosition position)
{
    for (RmaOp* op = peer.initiator.awaiting_ack_.front(); op && op->end <= position;
         op = peer.initiator.awaiting_ack_.front())
        complete(*op);
}

void Initiator::complete(RmaOp& op)
{
    const fi_cq_tagged_entry entry = entry_for(op.context, op.flags);
    if (op.denial == Denial::none) {
        reporter_.succeed(entry, op.flags, op.size);
    } else {
        reporter_.fail_toward(op.peer, entry, op.flags, explain(op.denial).error,
                              describe_denial(op));
    }
    destroy(op);
}

void Initiator::on_lost(Peer& peer)
{
    for (const List<RmaOp>* ops :
         {&peer.initiator.awaiting_ack_, &peer.initiator.awaiting_reply_}) {
        ops->for_each([&](RmaOp& op) {
            reporter_.fail_toward(peer, entry_for(op.context, op.flags), op.flags, peer.error,
                                  peer.cause);
            destroy(op);
        });
    }
    peer.initiator.replied_end_ = 0; // The stream starts again.
}

} // namespace weft
