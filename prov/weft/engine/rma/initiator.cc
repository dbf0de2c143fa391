#include "engine/rma/initiator.h"

#include <array>

namespace weft {
namespace {

void list_ranges(Outbox& outbox, const RmaRequest& request)
{
    for (const Range& range : request.ranges)
        outbox.append(bytes_of(RangeFrame{{FrameType::range}, range}));
    if (const Layout* layout = request.remote_layout) {
        for (const auto& [count, stride] : layout->dimensions())
            outbox.append(bytes_of(DimensionFrame{{FrameType::dimension}, count, stride}));
        outbox.append(bytes_of(DimensionFrame{{FrameType::dimension}, layout->run(), 1}));
    }
}

void write_request(Peer& peer, const RmaRequest& request, std::uint32_t id, bool is_copied)
{
    Outbox& outbox = peer.outbox;
    const bool is_listed = request.ranges.size() > 1 || request.remote_layout;
    if (is_listed)
        list_ranges(outbox, request);
    const Range range = is_listed ? Range{} : request.ranges.front();
    with_frame(request, range, id, [&](const auto& frame) {
        if (is_copied)
            outbox.append(bytes_of(frame), Cursor{request.source});
        else
            peer.append_borrowing(bytes_of(frame), Cursor{request.source});
    });
    if (request.compare.size > 0)
        outbox.append({}, Cursor{request.compare});
}

struct Explanation {
    Denial cause;
    int error;
    std::string_view text;
};

constexpr auto explanations = std::to_array<Explanation>({
    {Denial::unknown_key, FI_EKEYREJECTED, "no open region has that key"},
    {Denial::out_of_range, FI_EFAULT, "that range is not within the region"},
    {Denial::not_readable, FI_EACCES, "the region lacks the right FI_REMOTE_READ"},
    {Denial::not_writable, FI_EACCES, "the region lacks the right FI_REMOTE_WRITE"},
    {Denial::misaligned, FI_EINVAL,
     "that memory is not aligned for the datatype, or the target cannot get the lock that it "
     "needs"},
    {Denial::region_closed, FI_ECANCELED, "the region was closed during the transfer"},
    {Denial::not_a_target, FI_EACCES,
     "its endpoint lacks the capability FI_REMOTE_READ or FI_REMOTE_WRITE"},
    {Denial::no_queue, FI_ENOCQ, "its endpoint has no receive queue for the completion data"},
    {Denial::endpoint_closed, FI_ESHUTDOWN, "it is closing its endpoint"},
    {Denial::scattered, FI_EINVAL, "a layout must lie within one iovec of the region"},
    {Denial::interrupted, FI_ECONNABORTED,
     "the connection broke as the write was landing, so part of it may have taken effect and it is "
     "not repeated"},
    {Denial::device_fault, FI_EFAULT, "its device cannot copy that memory"},
});

const Explanation& explain(Denial cause)
{
    for (const Explanation& explanation : explanations) {
        if (explanation.cause == cause)
            return explanation;
    }
    throw Error(FI_EIO, "it gave the unknown cause ", static_cast<unsigned>(cause));
}

std::string describe_denial(const RmaOp& op)
{
    const char* rma_kind = op.awaits_reply() ? "a read" : "a write";
    return concat("it refused ", op.flags & FI_ATOMIC ? "an atomic" : rma_kind, " of ",
                  op.denied.size, " bytes at 0x", hex(op.denied.address), " with key 0x",
                  hex(op.denied.key), ": ", explain(op.denial).text);
}

void check_reply(const RmaOp& op, std::uint64_t size)
{
    if (!op.awaits_reply())
        throw Error(FI_EIO, "it replied to request ", op.id, ", which fetches nothing");
    if (size != op.size)
        throw Error(FI_EIO, "it replied with ", size, " bytes, not ", op.size);
}

void note_denial(RmaOp& op, const DenialFrame& frame)
{
    op.denial = explain(frame.cause).cause;
    op.denied = frame.range;
}

} // namespace

void Initiator::start(Peer& peer, const RmaRequest& request)
{
    const bool is_long = is_long_write(peer, request);
    const bool is_copied =
        (request.flags & FI_ATOMIC) ||
        (!is_long && request.source.size <= std::max(inject_size, peer.link.copy_max));
    if (has_data(request))
        peer.use_window();
    peer.outbox.reserve(range_limit * sizeof(RangeFrame) +
                        (Layout::most_dimensions + 1) * sizeof(DimensionFrame) + largest_header +
                        (is_copied ? request.source.size + request.compare.size : 0));
    reserve();

    if (is_long) {
        start_long_write(peer, request);
    } else {
        write_request(peer, request, ids_.next_id(), is_copied);
        track(peer, request);
    }
    peer.own_end = peer.outbox.end();
    if (is_copied && !(request.flags & FI_READ))
        peer.copied_end = peer.outbox.end();
    ready_list_.add(peer);
}

void Initiator::start_long_write(Peer& peer, const RmaRequest& request)
{
    lender_.reserve(peer);
    list_ranges(peer.outbox, request);
    RmaOp& op = track(peer, request);
    peer.initiator.awaiting_ack_.remove(op);
    peer.initiator.awaiting_fin_.push_back(op);
    op.local = Buffer{request.source};
    const FramePrefix prefix =
        prefix_for(FrameType::long_write, 0, has_data(request) ? frame_flag::has_data : 0);
    lender_.lend(peer, LongWriteFrame{prefix, request.data, op.id},
                 {PayloadKind::write, Cursor{op.local.view()}, has_descriptor(op.flags)},
                 Lender::head_for(peer, PayloadKind::write, op.size),
                 [this, &op](Loan::Event event) {
                     if (event == Loan::Event::finished)
                         complete(op);
                 });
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
    peer.initiator.for_each([&](const RmaOp& op) { count(peer, op.flags, op.size); });
}

RmaOp& Initiator::find(const Peer& peer, std::uint32_t id) const
{
    RmaOp* op = ids_.find(id);
    if (!op || &op->peer != &peer || op->is_fetching)
        throw Error(FI_EIO, "it answered request ", id, ", which is not under way");
    return *op;
}

RmaOp& Initiator::on_reply(Peer& peer, const ReplyFrame& frame)
{
    RmaOp& op = find(peer, frame.id);
    check_reply(op, frame.prefix.body_size);
    return op;
}

void Initiator::on_long_reply(Peer& peer, const LongReplyFrame& frame)
{
    RmaOp& op = find(peer, frame.id);
    check_reply(op, frame.loan.size);
    const std::size_t head = frame.prefix.body_size;
    if (head > op.size)
        throw Error(FI_EIO, "it replied with ", head, " bytes, not ", op.size);
    fetcher_.start(peer,
                   {PayloadKind::reply, frame.loan, std::exchange(op.unfilled, {}), head, true,
                    has_descriptor(op.flags)},
                   [this, &op](const DenialFrame* denial) {
                       if (denial)
                           note_denial(op, *denial);
                       complete(op);
                   });
    op.is_fetching = true;
}

void Initiator::on_denial(Peer& peer, const DenialFrame& frame)
{
    RmaOp& op = find(peer, frame.id);
    note_denial(op, frame);
    // A write's buffer stays borrowed until the ACK or the FIN, which follows.
    if (op.awaits_reply())
        complete(op);
}

void Initiator::on_acknowledged(Peer& peer, StreamPosition position)
{
    for (List<RmaOp>& ops = peer.initiator.awaiting_ack_;
         !ops.empty() && ops.first().end <= position;)
        complete(ops.first());
}

void Initiator::complete(RmaOp& op)
{
    if (op.denial == Denial::none)
        reporter_.succeed(entry_for(op.context, op.flags), op.flags, op.size);
    else
        fail(op.peer, op, explain(op.denial).error, describe_denial(op));
    destroy(op);
}

void Initiator::on_lost(Peer& peer)
{
    peer.initiator.for_each([&](RmaOp& op) {
        fail(peer, op, peer.error, peer.cause);
        destroy(op);
    });
    peer.initiator.replied_end_ = 0; // The stream starts again.
}

} // namespace weft
