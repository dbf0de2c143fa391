// The target's half of RMA and atomics: checks each request against the regions, carries it out as
// it arrives, and answers it. A request that fails a check touches no memory at all.
#pragma once

#include "engine/bulk/fetcher.h"
#include "engine/reporter.h"
#include "engine/rma/regions.h"
#include "wire/frame_writer.h"

namespace weft {

class Target {
public:
    Target(ReadyList& ready_list, Lender& lender, Fetcher& fetcher)
        : ready_list_(ready_list), lender_(lender), fetcher_(fetcher)
    {}

    // Until this is called, every request is denied. `rights` are the endpoint's: FI_REMOTE_READ
    // and FI_REMOTE_WRITE. Without a queue, so is any that brings completion data.
    void expose(RegionTable& regions, std::uint64_t rights);
    void reserve() { ops_.reserve(1); } // for one request
    void report_to(Reporter reporter, bool has_queue);

    // After each of these, nothing here or in an outbox points into the region, or into any region.
    void revoke(std::uint64_t key, const Region& region);
    void close();

    // Those that peers have used, by key.
    const std::unordered_map<std::uint64_t, Region*>& regions_in_use() const { return borrowed_; }

    // The bulk path has been cut while it read a write into place. That write is denied.
    void on_placement_broken(Peer& peer);

    // ---- What peers send. Each throws an Error if the peer breaks the protocol.

    // The short path: bytes that are exactly one plain request, whose reply fits the link's own
    // memory. Returns false, having done nothing, for any other and for one that is to be denied.
    // It saves 800 instructions on a write, and twice that on a read or an atomic.
    template <FrameWriter Writer>
    [[gnu::always_inline]] bool try_serve(Peer& peer, Writer writer, Bytes frame);

    void on_range(Peer& peer, const RangeFrame& frame);
    void on_dimension(Peer& peer, const DimensionFrame& frame);
    void on_read(Peer& peer, const ReadFrame& frame);
    void on_long_write(Peer& peer, const LongWriteFrame& frame);
    // These two say where the body goes. Then on_body_end() follows the last byte of that.
    RmaTargetOp& on_write(Peer& peer, const WriteFrame& frame);
    RmaTargetOp& on_atomic(Peer& peer, const AtomicFrame& frame);
    void on_body_end(Peer& peer);

    void on_ended(Peer& peer);

    std::size_t records_in_use() const { return ops_.in_use(); }

private:
    // The memory of a request that may take the short path.
    struct Located {
        const Region* region = nullptr;
        std::byte* start = nullptr;
    };

    [[gnu::always_inline]] Located locate_quickly(const Range& range, std::uint64_t rights)
    {
        if (!recent_.region || recent_.key != range.key) [[unlikely]] {
            const auto found = borrowed_.find(range.key);
            if (found == borrowed_.end())
                return {};
            recent_ = {range.key, found->second};
        }
        return {recent_.region,
                rights & ~rights_ ? nullptr : recent_.region->locate_quickly(range, rights)};
    }

    [[gnu::always_inline]] void count(Peer& peer, const Region& region, std::uint64_t rights,
                                      std::uint64_t size) const
    {
        reporter_.count(rights & FI_REMOTE_READ ? FI_REMOTE_READ : FI_REMOTE_WRITE, size);
        region.count(rights, size);
        peer.count(Counter::served) += 1;
    }

    bool try_write(Peer& peer, const WriteFrame& frame, Bytes body);
    template <FrameWriter Writer>
    bool try_read(Peer& peer, Writer& writer, const ReadFrame& frame);
    template <FrameWriter Writer>
    bool try_atomic(Peer& peer, Writer& writer, const AtomicFrame& frame, Bytes body);

    RmaTargetOp& op_for(Peer& peer);
    RmaTargetOp& begin(Peer& peer, std::uint32_t id, const Range& range, std::uint64_t flags);
    Region* find_region(std::uint64_t key);
    void locate(RmaTargetOp& op);
    void share(DirectPath& path, std::uint64_t key, const Region& region) const;
    void run_atomic(RmaTargetOp& op);
    void end_write(RmaTargetOp& op);
    void take_back(RmaTargetOp& op, Denial cause);
    void lend(RmaTargetOp& op);
    void on_loan_event(RmaTargetOp& op, Loan::Event event);
    void report(const RmaTargetOp& op) const;

    // Each of these destroys the op.
    void reply(RmaTargetOp& op, Cursor body);
    void finish(RmaTargetOp& op);
    void deny(RmaTargetOp& op);
    void destroy(RmaTargetOp& op);

    ReadyList& ready_list_;
    Lender& lender_;
    Fetcher& fetcher_;
    Reporter reporter_;
    bool has_queue_ = false;
    std::uint64_t rights_ = 0;
    RegionTable* table_ = nullptr; // null once closed
    std::unordered_map<std::uint64_t, Region*> borrowed_;
    struct {
        std::uint64_t key = 0;
        const Region* region = nullptr;
    } recent_;
    Pool<RmaTargetOp> ops_;
    List<RmaTargetOp, AtAnyPeer> active_;
    std::vector<std::byte> fetched_;
};

} // namespace weft
