#include "engine/pending_op.h"

namespace weft {

PendingOp::PendingOp(Peer* peer, const Request& request)
    : peer_(peer), named_(peer), request_(request)
{
    const bool is_injected = flags() & FI_INJECT;
    if (auto* send = std::get_if<SendRequest>(&request_)) {
        keep(send->payload, 0, is_injected);
    } else if (auto* receive = std::get_if<ReceiveRequest>(&request_)) {
        keep(receive->buffer, 0, false);
        named_ = receive->pattern.source;
    } else {
        auto& op = std::get<RmaRequest>(request_);
        keep(op.source, 0, is_injected);
        keep(op.compare, 1, is_injected);
        keep(op.result, 2, false);
        std::copy(op.ranges.begin(), op.ranges.end(), ranges_.begin());
        op.ranges = {ranges_.data(), op.ranges.size()};
    }
    if (named_)
        ++named_->holds;
}

PendingOp::~PendingOp()
{
    if (named_)
        --named_->holds;
}

void PendingOp::keep(BufferView& view, std::size_t slot, bool copies_bytes)
{
    std::array<iovec, iov_limit>& pieces = pieces_[slot];
    if (copies_bytes && view.size > 0) {
        bytes_[slot] = std::make_unique_for_overwrite<std::byte[]>(view.size);
        Cursor{view}.read({bytes_[slot].get(), view.size});
        pieces[0] = {bytes_[slot].get(), view.size};
        view = {{pieces.data(), 1}, view.size};
    } else {
        std::copy(view.pieces.begin(), view.pieces.end(), pieces.begin());
        view.pieces = {pieces.data(), view.pieces.size()};
    }
}

} // namespace weft
