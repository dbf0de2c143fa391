// A request that starts after its call has returned: behind a fence, or when a counter says so.
#pragma once

#include <variant>

#include "base/non_movable.h"
#include "engine/peer.h"

namespace weft {

// Holds copies of the lists that the request points to. The payload itself is copied only under
// FI_INJECT, since it may be the result of an operation that is still to complete.
class PendingOp : public ListHook<>, NonMovable {
public:
    using Request = std::variant<SendRequest, ReceiveRequest, RmaRequest>;

    // Of an operation that was on the direct path when that ended.
    enum class Fate : std::uint8_t { unstarted, done, in_doubt, cut_short };

    // `peer` is null for a receive.
    PendingOp(Peer* peer, const Request& request) : request_(request) { hold(peer); }
    ~PendingOp() { let_go(); }

    // These two spare a call of malloc, which is slow for an object of this size.
    void let_go()
    {
        if (named_)
            --std::exchange(named_, nullptr)->holds;
        bytes_ = {};
    }
    void reuse(Peer* peer, const Request& request)
    {
        request_ = request;
        fate = Fate::unstarted;
        hold(peer);
    }

    Peer* peer() const { return peer_; }
    const Request& request() const { return request_; }
    std::uint64_t flags() const { return flags_of(request_); }
    static std::uint64_t flags_of(const Request& request)
    {
        return std::visit([](const auto& one) { return one.flags; }, request);
    }

    Fate fate = Fate::unstarted;

private:
    void hold(Peer* peer)
    {
        const Peer* named = peer_ = peer;
        const bool is_injected = flags() & FI_INJECT;
        if (auto* send = std::get_if<SendRequest>(&request_)) {
            keep(send->payload, 0, is_injected);
        } else if (auto* receive = std::get_if<ReceiveRequest>(&request_)) {
            keep(receive->buffer, 0, false);
            named = receive->pattern.source;
        } else {
            auto& op = std::get<RmaRequest>(request_);
            keep(op.source, 0, is_injected);
            keep(op.compare, 1, is_injected);
            keep(op.result, 2, false);
            std::copy(op.ranges.begin(), op.ranges.end(), ranges_.begin());
            op.ranges = {ranges_.data(), op.ranges.size()};
        }
        if ((named_ = named))
            ++named_->holds;
    }

    void keep(BufferView& view, std::size_t slot, bool copies_bytes)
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

    Peer* peer_ = nullptr;
    const Peer* named_ = nullptr; // that, or the source of a receive
    Request request_;
    std::array<std::array<iovec, iov_limit>, 3> pieces_;
    std::array<Range, range_limit> ranges_;
    std::array<std::unique_ptr<std::byte[]>, 2> bytes_;
};

} // namespace weft
