#include "link/verbs/stream_receiver.h"

namespace weft::verbs {

void StreamReceiver::take(PacketKind kind, Bytes body)
{
    if (!has_remote_buffer())
        return process(kind, body);
    backlog_cost_ += backlog_cost(body.size());
    if (backlog_cost_ > backlog_max)
        throw Error(EPROTO, "it sent more than ", backlog_max, " bytes behind a remote buffer");
    backlog_.push_back({kind, {body.begin(), body.end()}});
}

void StreamReceiver::process(PacketKind kind, Bytes body)
{
    if (kind == PacketKind::stream)
        return sink_.on_bytes(peer_, body);
    const RemoteBuffer buffer = body_as<RemoteBuffer>(body);
    if (buffer.size == 0 || buffer.size > largest_remote_buffer || buffer.stripes == 0 ||
        buffer.stripes > qps_.all().size())
        throw Error(EPROTO, "it advertised ", buffer.size, " bytes on ", buffer.stripes, " rails");
    remote_ = buffer;
    must_copy_ = false;
    start_reading();
}

bool StreamReceiver::advance()
{
    const bool has_read = rdma_op_ && rdma_op_->has_finished();
    if (has_read)
        finish_reading();
    if (awaits_room())
        start_reading();
    while (remote_.size == 0 && !backlog_.empty()) {
        const PacketCopy held = std::move(backlog_.front());
        backlog_.pop_front();
        backlog_cost_ -= backlog_cost(held.body.size());
        process(held.kind, held.body);
    }
    return has_read;
}

void StreamReceiver::start_reading()
{
    const bool is_write = has_write();
    if (is_write ? direct_.is_moving() : direct_.is_writing())
        return;
    std::array<iovec, iov_limit> storage;
    const BufferView destination = sink_.destination(peer_, SIZE_MAX, storage);
    const iovec piece = destination.pieces.empty() ? iovec{} : destination.pieces.front();
    const std::size_t size = std::min(
        {piece.iov_len, std::size_t{remote_.size}, qps_.first().rail().largest_transfer()});

    auto rdma_op = std::make_unique<RdmaOp>(qps_, IBV_WR_RDMA_READ, remote_.memory);
    RdmaOp::Start outcome = RdmaOp::Start::not_registered;
    if (size > traits.copy_max && !must_copy_ && !(is_write && sender_.has_revoked_buffers())) {
        outcome =
            rdma_op->start_in_place({static_cast<std::byte*>(piece.iov_base), size}, mr_cache_,
                                    std::min<std::size_t>(remote_.stripes, qps_.stripes_for(size)));
        must_copy_ = outcome == RdmaOp::Start::not_registered;
    }
    if (outcome == RdmaOp::Start::not_registered)
        outcome = rdma_op->start_through_buffers(
            std::min<std::size_t>(remote_.size, RdmaOp::largest_copy));
    if (outcome == RdmaOp::Start::started)
        rdma_op_ = std::move(rdma_op);
}

void StreamReceiver::finish_reading()
{
    const RdmaOp rdma_op = std::move(*rdma_op_);
    rdma_op_.reset();
    remote_.memory = remote_.memory + rdma_op.size();
    remote_.size -= static_cast<std::uint32_t>(rdma_op.size());
    if (remote_.size == 0)
        sender_.on_buffer_read();
    if (rdma_op.is_in_place())
        sink_.on_placed(peer_, rdma_op.size());
    rdma_op.for_each_buffered([&](Bytes bytes) { sink_.on_bytes(peer_, bytes); });
}

} // namespace weft::verbs
