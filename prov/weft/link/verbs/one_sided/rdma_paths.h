// The direct path and the bulk path of one connection, and the rules between them.
//
// A key that is refused ends the connection, which leaves in doubt whatever cannot be repeated: a
// side's direct writes and atomics, and the peer's writes that it reads into place. So a side has
// none of those under way while the peer may use a dead key of its own, nor beside anything else of
// its own that the peer could refuse.
#pragma once

#include "link/link.h"
#include "link/verbs/one_sided/direct_accesses.h"
#include "link/verbs/one_sided/grants.h"
#include "link/verbs/one_sided/loans.h"
#include "link/verbs/one_sided/range_reads.h"

namespace weft::verbs {

class RdmaPaths;

// What an endpoint has to itself on a shared link, so that closing it takes no key from another.
class EndpointMemory {
public:
    explicit EndpointMemory(MrCache& mr_cache) : mr_cache_(mr_cache), regions_(mr_cache) {}

    // Revokes the regions that have lost pages.
    void review();
    // As Link has it.
    void withdraw(std::uint64_t key, StartedAccesses started);

private:
    friend RdmaPaths;

    MrCache& mr_cache_;
    PinnedRegions regions_;
    List<RdmaPaths> grantors_;
};

class RdmaPaths final : public DirectPath, public BulkPath, public ListHook<>, NonMovable {
public:
    // What it needs of its connection.
    struct Context {
        Connection& connection;
        EndpointMemory& memory;
        QueuePairSet& qps;
        PacketSender& sender;
        Duration patience;
        int socket; // on which the peer hangs up
        LoanKey::Epoch epoch;
    };

    explicit RdmaPaths(const Context& context) : ListHook{}, context_(context) {}
    ~RdmaPaths();

    // ---- For the connection.

    // Until it is, the rest has nothing to do.
    bool is_in_use() const { return reach_ || loans_; }
    // Whether the sink has heard the last of this connection.
    bool is_halted() const { return is_halted_; }

    // Returns false for a packet that is not about memory. Throws if the peer breaks the protocol.
    bool try_take(PacketKind kind, Bytes body);
    // Each tells the sink what has ended, and returns whether anything has.
    bool report_accesses();
    bool report_bulk();
    // Whether a read is waiting for something that no completion will announce.
    bool needs_polls() const { return has_refused_read_ && reach_->reads.empty(); }

    // As Loans has them.
    bool post_due(QueuePair::Batch& batch) { return !loans_ || loans_->post_due(batch); }
    bool is_settled(const QueuePair& qp) const { return !loans_ || loans_->is_settled(qp); }

    // Returns whether nothing is left under way that could not be repeated.
    bool await_writes(Duration patience);
    // Ends the connection. Work in flight cannot be taken back in any other way.
    void cut();

private:
    friend EndpointMemory;

    // The ways into the peer's memory.
    struct Reach {
        explicit Reach(const Context& context);

        RemoteKeys keys;
        DirectAccesses direct;
        RangeReads reads;
    };

    void share(const SharedRegion& region) override;
    bool reaches(const DirectAccess& access) const override
    {
        return reach_->direct.reaches(access);
    }
    std::size_t start(std::span<const DirectAccess> accesses) override;
    Unreported halt() override;

    bool prefers_loan(UserBuffer buffer) override;
    RemoteMemory lend(LoanId loan, UserBuffer buffer) override;
    bool is_self_serving(RemoteMemory lent) const override;
    void revoke(LoanId loan) override;
    bool try_end(LoanId loan) override { return loans_->try_end(loan); }
    std::size_t share_of(std::size_t size, bool) override { return size; }
    std::size_t largest_read() const override { return longest_range; }
    ReadStart start_read(RangeRead& read) override;
    void cancel(RangeRead& read) override;
    void withdraw() override;

    // The region's key lives until the peer has confirmed, or until withdraw_grant().
    void revoke_grant(std::uint64_t key);
    void withdraw_grant(std::uint64_t key, StartedAccesses started, Instant deadline);
    bool try_resume_peer();

    Sink& sink() const { return context_.connection.link().sink(); }
    Peer& peer() const { return context_.connection.peer(); }
    Reach& reach();
    Loans& loans();
    bool may_refuse() const;
    bool await_adapter(Duration patience, auto is_busy);
    bool await_windows();

    Context context_;
    // Each is made when it is first needed, since most peers need none.
    std::unique_ptr<Reach> reach_;
    std::unique_ptr<Loans> loans_;
    std::unique_ptr<Grants> grants_;
    bool is_halted_ = false;
    bool is_bulk_withdrawn_ = false;
    bool has_refused_read_ = false;
    bool holds_direct_accesses_ = false; // so that such a read gets its turn
};

} // namespace weft::verbs
