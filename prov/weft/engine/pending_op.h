// A request that starts after its call has returned: behind a fence, or when a counter says so.
#pragma once

#include <variant>

#include "engine/peer.h"

namespace weft {

// Holds copies of the lists that the request points to. The payload itself is copied only under
// FI_INJECT, since it may be the result of an operation that is still to complete.
class PendingOp : public ListHook<> {
public:
    using Request = std::variant<SendRequest, ReceiveRequest, RmaRequest>;

    // Of an access that was on the direct path when that ended.
    enum class Fate : std::uint8_t { unstarted, done, in_doubt, cut_short };

    // `peer` is null for a receive.
    PendingOp(Peer* peer, const Request& request);
    ~PendingOp();
    PendingOp(const PendingOp&) = delete;
    PendingOp& operator=(const PendingOp&) = delete;

    Peer* peer() const { return peer_; }
    const Request& request() const { return request_; }
    std::uint64_t flags() const { return flags_of(request_); }
    static std::uint64_t flags_of(const Request& request)
    {
        return std::visit([](const auto& one) { return one.flags; }, request);
    }

    Fate fate = Fate::unstarted;

private:
    void keep(BufferView& view, std::size_t slot, bool copies_bytes);

    Peer* peer_;
    const Peer* named_; // that, or the source of a receive
    Request request_;
    std::array<std::array<iovec, iov_limit>, 3> pieces_;
    std::array<Range, range_limit> ranges_;
    std::array<std::unique_ptr<std::byte[]>, 2> bytes_;
};

} // namespace weft
