// What the engine is asked to do to a peer's memory, and both sides' records of it.
#pragma once

#include "engine/operations.h"
#include "mem/atomics.h"
#include "mem/strided_memory.h"

#include <vector>

namespace weft {

struct Loan;
class Region;

inline constexpr std::uint64_t rma_kinds = FI_RMA | FI_ATOMIC | FI_READ | FI_WRITE;

// A read, a write or an atomic. `flags` holds FI_RMA or FI_ATOMIC, and FI_READ if anything comes
// back or else FI_WRITE. A buffer that the operation has no use for is empty, and the others are as
// long as the ranges together.
struct RmaRequest {
    BufferView source{};
    BufferView compare{};
    BufferView result{};
    std::span<const Range> ranges{};
    std::uint64_t data = 0;
    std::uint64_t flags = 0;
    void* context = nullptr;
    std::uint8_t datatype = 0;
    std::uint8_t op = 0;
    const Layout* remote_layout = nullptr; // within the one range; it outlasts the call

    std::uint64_t size() const { return flags & FI_READ ? result.size : source.size; }
};

// Calls `write` with the request's header, which names `range`. Its body is the source, then any
// compares.
[[gnu::always_inline]] inline void with_frame(const RmaRequest& request, const Range& range,
                                              std::uint32_t id, auto write)
{
    const unsigned flags = (request.flags & FI_READ ? frame_flag::fetches : frame_flag::wants_ack) |
                           (request.flags & FI_REMOTE_CQ_DATA ? frame_flag::has_data : 0);
    if (request.flags & FI_ATOMIC) {
        write(AtomicFrame{
            prefix_for(FrameType::atomic, request.source.size + request.compare.size, flags),
            range.address, range.key, request.data, id, static_cast<std::uint16_t>(range.size),
            request.datatype, request.op});
    } else if (request.flags & FI_READ) {
        write(ReadFrame{prefix_for(FrameType::read, 0, flags), range, id});
    } else {
        write(WriteFrame{prefix_for(FrameType::write, range.size, flags), range.address, range.key,
                         request.data, id});
    }
}

// Whether its reply is a loan of the region, and not a copy that is made on arrival.
constexpr bool is_long_read(std::uint64_t flags, std::uint64_t size)
{
    return size > snapshot_max && (flags & FI_RMA) && (flags & FI_READ);
}

// Of a request that has a reply, toward `reply_window`.
constexpr std::size_t reply_cost(std::uint64_t flags, std::uint64_t size)
{
    return is_long_read(flags, size) ? long_read_cost : snapshot_cost(size);
}

// The initiator's record of a request that has been written, until its outcome is known.
struct RmaOp : ListHook<> {
    RmaOp(Peer& to, const RmaRequest& request)
        : peer(to), context(request.context), flags(request.flags), size(request.size()),
          local(request.result)
    {}

    bool awaits_reply() const { return flags & FI_READ; }

    Peer& peer;
    void* context;
    std::uint64_t flags;
    std::uint64_t size;
    StreamPosition end = 0; // of the request
    std::uint32_t id = 0;
    Denial denial = Denial::none;
    Range denied;             // with a denial
    bool is_fetching = false; // its long reply
    Buffer local;             // for the result, or the source of a long write
    Cursor unfilled;          // of a short result
};

struct AtAnyPeer;

// The target's record of a request, from its first frame until it has no more use for the regions.
// Its arrays are set as far as their counts say.
struct RmaTargetOp : ListHook<>, ListHook<AtAnyPeer> {
    explicit RmaTargetOp(Peer& from) : ListHook<>{}, peer(from) {}

    std::span<Region* const> used_regions() const { return {regions.data(), region_count}; }
    std::span<const iovec> memory() const { return {pieces.data(), piece_count}; }

    Peer& peer;
    std::uint32_t id = 0;
    std::uint64_t flags = 0;  // of a completion entry for it
    std::uint64_t rights = 0; // that it needs
    std::uint64_t data = 0;
    std::uint64_t size = 0;
    Denial denial = Denial::none;
    std::size_t denied_range = 0;
    Cursor cursor;          // where the body goes
    Loan* loan = nullptr;   // of a long read
    Fetch* fetch = nullptr; // of a long write
    bool is_over = false;   // for its peer, and kept only so that its loan can be revoked

    std::size_t range_count = 0;
    std::array<Range, range_limit> ranges;
    std::size_t region_count = 0;
    std::array<Region*, range_limit> regions;
    std::size_t piece_count = 0;
    std::array<iovec, range_limit * iov_limit> pieces;

    std::vector<Dimension> dimensions;
    std::unique_ptr<GenericDatatype> generic; // in place of the pieces: a layout, or on a device

    // Of an atomic.
    const AtomicOperation* atomic = nullptr;
    iovec inputs;
    std::array<std::byte, cache_line> small_inputs;
    std::unique_ptr<std::byte[]> large_inputs;
};

} // namespace weft
