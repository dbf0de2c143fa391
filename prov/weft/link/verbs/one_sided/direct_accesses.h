// Reads, writes and atomics on the regions that one peer has granted.
#pragma once

#include "base/pool.h"
#include "link/verbs/one_sided/rdma_op.h"
#include "link/verbs/one_sided/remote_keys.h"

namespace weft::verbs {

class DirectAccesses {
public:
    DirectAccesses(QueuePairSet& qps, MrCache& mr_cache, const RemoteKeys& keys)
        : qps_(qps), mr_cache_(mr_cache), keys_(keys)
    {}
    ~DirectAccesses()
    {
        under_way_.for_each([&](UnderWay& access) { drop(access); });
    }

    void on_revocation() { confirms_at_ = finished_ + records_.in_use(); }
    // Whether there have been more, and nothing that had started before them is under way.
    bool owes_confirmation() const { return confirms_at_ && finished_ >= *confirms_at_; }
    // The number of revocations so far.
    std::uint64_t take_confirmation();

    // As DirectPath has them.
    bool reaches(const DirectAccess& access) const;
    std::size_t start(std::span<const DirectAccess> accesses);

    // Returns whether the oldest has just succeeded.
    bool try_finish_one();

    bool empty() const { return under_way_.empty(); }
    // Whether the adapter has an access that the peer's could still refuse.
    bool is_moving() const;
    // Whether it has a write or an atomic that the peer's has yet to acknowledge.
    bool is_writing() const;

    // Once the queue pairs have halted.
    Unreported drop_all();

private:
    struct UnderWay : ListHook<> {
        UnderWay(RdmaOp::Kind kind, const Route& route, const DirectAccess& access)
            : rdma_op(kind, route, access.range.size), local(access.local)
        {}

        RdmaOp rdma_op;
        BufferView local;
    };

    bool try_start(QueuePair::Batch& batch, const DirectAccess& access);
    void drop(UnderWay& access);
    bool may_follow_last(RdmaOp::Kind kind, const Route& route) const;

    QueuePairSet& qps_;
    MrCache& mr_cache_;
    const RemoteKeys& keys_;
    Pool<UnderWay> records_;
    List<UnderWay> under_way_; // Reads come last.

    std::uint64_t finished_ = 0;               // or given up, of those that have been under way
    std::optional<std::uint64_t> confirms_at_; // a value of finished_
};

} // namespace weft::verbs
