// The borrower's half of the bulk path: reads ranges of the peer's loans into place.
#pragma once

#include "link/verbs/one_sided/rdma_op.h"
#include "link/verbs/one_sided/remote_keys.h"
#include "wire/bulk_path.h"

namespace weft::verbs {

class RangeReads {
public:
    RangeReads(QueuePairSet& qps, MrCache& mr_cache, const RemoteKeys& keys)
        : qps_(qps), mr_cache_(mr_cache), keys_(keys)
    {}

    // As BulkPath has it.
    ReadStart start(RangeRead& read);
    // Any one, or null.
    RangeRead* take_finished();

    bool empty() const { return under_way_.empty(); }
    // Whether bytes of such a payload may have landed that have not been reported.
    bool has(PayloadKind kind) const;
    // Whether more may land, of the reads that match.
    bool is_filling(const std::function<bool(const RangeRead&)>& matches) const;

    // For those that are not filling, or whose queue pairs have halted.
    void forget(const RangeRead& read);
    void forget_all() { under_way_.clear(); }

private:
    struct UnderWay {
        RangeRead* read;
        RdmaOp rdma_op;
    };

    QueuePairSet& qps_;
    MrCache& mr_cache_;
    const RemoteKeys& keys_;
    std::list<UnderWay> under_way_;
};

} // namespace weft::verbs
