// Reads and writes of the regions that one peer has granted.
//
// An access is over once its region's sentinel has been read after it. Those that start while
// another to the same region is under way share one such read.
//
// A read counts only if the sentinel then still has its value, and is otherwise repeated. A write
// cannot be, so it starts only if the sentinel had its value when the write was accepted.
#pragma once

#include "link/verbs/rdma_op.h"
#include "wire/direct_path.h"

namespace weft::verbs {

class DirectAccesses {
public:
    // What could go to the adapter now.
    enum class Allowed { nothing, reads, all };

    DirectAccesses(QueuePairSet& qps, MrCache& mr_cache) : qps_(qps), mr_cache_(mr_cache) {}

    // Throws if there are too many.
    void on_grant(const Grant& grant);
    void on_revocation(std::uint64_t key);
    bool has_grants() const { return !grants_.empty(); }
    // The number of revocations so far, once nothing that had started before them is under way.
    std::optional<std::uint64_t> take_confirmation();

    // As DirectPath has them.
    bool reaches(const DirectAccess& access) const;
    bool try_start(const DirectAccess& access, Allowed allowed);

    // Returns whether the oldest has just succeeded.
    bool try_finish_one();
    // Starts those that have waited. Returns false if it has given all up instead, none of which
    // has changed the peer's memory.
    bool advance(Allowed allowed);

    // Whether the adapter has an access that the peer's could still refuse.
    bool is_moving() const;
    // Whether the adapter has a write that the peer's has yet to acknowledge.
    bool is_writing() const;
    // Makes sure that the queue pairs will hear of that.
    void request_acknowledgement();

    // Once the queue pairs have halted.
    Unreported drop_all();

private:
    struct Granted {
        Grant grant;
        Instant good_until{}; // for a write that is accepted before
    };
    struct Accepted {
        DirectAccess access;
        Instant at;
    };
    struct UnderWay {
        RdmaOp rdma_op;
        BufferView local;
        std::uint64_t key;
        std::uint64_t sentinel_value;
    };
    enum class Finding { intact, unsure, invalidated };
    enum class Start { started, awaits_probe, refused };

    UnderWay prepare(const Grant& grant, const DirectAccess& access, bool reads_sentinel) const;
    Start start(const Accepted& accepted);
    bool try_post(const Grant& grant, const DirectAccess& access);
    bool try_probe(const Grant& grant);
    void read_sentinel(UnderWay& access);
    Finding examine(const UnderWay& witness);

    QueuePairSet& qps_;
    MrCache& mr_cache_;
    std::unordered_map<std::uint64_t, Granted> grants_;
    std::list<UnderWay> under_way_;   // Writes come first.
    std::list<Accepted> waiting_;     // behind those
    std::unique_ptr<UnderWay> probe_; // reads a sentinel, and nothing else
    bool has_read_stale_ = false;     // the oldest under way
    bool declines_next_ = false;      // since it has been given up for want of room or registration

    std::uint64_t finished_ = 0; // or given up, of those that have been under way
    std::uint64_t revocations_ = 0;
    std::optional<std::uint64_t> confirms_at_; // a value of finished_
};

} // namespace weft::verbs
