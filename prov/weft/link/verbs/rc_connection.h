// A verbs connection: its queue pairs, the traffic on them, and the socket on which they were
// agreed. That stays open and idle as an out-of-band channel, because a queue pair does not notice
// that its peer has ended, nor tell that from a broken network.
//
// A key that is refused ends the connection, which leaves in doubt whatever cannot be repeated: a
// side's direct writes and atomics, and the peer's writes that it reads into place. So a side has
// none of those under way while the peer may use a dead key of its own, nor beside anything else of
// its own that the peer could refuse.
#pragma once

#include "link/verbs/direct_accesses.h"
#include "link/verbs/grants.h"
#include "link/verbs/loans.h"
#include "link/verbs/range_reads.h"
#include "link/verbs/wireup.h"

namespace weft::verbs {

class RcConnection;

// What an endpoint has to itself on a shared link, so that closing it takes no key from another.
struct EndpointState {
    EndpointState(MrCache& mr_cache, const std::uint32_t& polls)
        : mr_cache(mr_cache), polls(polls), regions(mr_cache)
    {}

    // Revokes the regions that have lost pages.
    void review_regions()
    {
        if (regions.may_have_remapped()) [[unlikely]]
            revoke_remapped();
    }

    MrCache& mr_cache;
    const std::uint32_t& polls; // of the link
    PinnedRegions regions;
    List<RcConnection, EndpointState> connections;

private:
    void revoke_remapped();
};

class RcConnection final : public Connection, DirectPath, BulkPath, public ListHook<EndpointState> {
public:
    RcConnection(Link& link, EndpointState& endpoint, ConnectParams& params);
    ~RcConnection() override;

    Written write(Outbox& outbox, bool is_awaited) override;
    bool should_batch(std::size_t size, std::size_t unsent, bool has_fi_more) override;
    void drain() override;
    void answer_goodbye(Bytes ack) override;
    // Unless the last write was awaited, this may stay false.
    bool is_delivered() const override;
    StreamPosition transmitted(const Outbox& outbox) override
    {
        return std::max(sender_.delivered(), outbox.released());
    }
    Keepalive* keepalive() override { return &keepalive_; }
    // The end of the peer breaks the queue pairs too, and is no fault of verbs.
    std::string fault() const override { return has_hung_up(oob_.fd()) ? "" : qps_.fault(); }
    DirectPath* direct_path() override { return this; }
    BulkPath* bulk_path() override { return this; }

    // The region's pages are no longer those that are pinned. Its key lives until the peer knows.
    void revoke_grant(std::uint64_t key);
    // The region's key is about to die. The first lets the peer know, and the second waits for
    // that.
    void suspend_grant(std::uint64_t key);
    void withdraw_grant(std::uint64_t key, Instant deadline);

private:
    void share(const SharedRegion& region) override;
    bool reaches(const DirectAccess& access) const override { return direct_.reaches(access); }
    std::size_t start(std::span<const DirectAccess> accesses) override;
    Unreported halt() override;

    bool prefers_loan(UserBuffer buffer) override
    {
        return buffer.bytes.size() > traits.copy_max && loans().prefers_loan(buffer);
    }
    RemoteMemory lend(LoanId loan, UserBuffer buffer) override;
    bool is_self_serving(RemoteMemory lent) const override
    {
        return std::bit_cast<LoanKey>(lent.key).qp != LoanKey::listed;
    }
    void revoke(LoanId loan) override;
    bool try_end(LoanId loan) override { return loans_->try_end(loan); }
    std::size_t share_of(std::size_t size, bool) override { return size; }
    std::size_t largest_read() const override { return longest_range; }
    bool try_start(RangeRead& read) override;
    void cancel(RangeRead& read) override;
    void withdraw() override;

    bool progress();
    bool flush();
    bool handle_completions();
    bool report_bulk();
    bool take_packets();
    void take_packet(PacketKind kind, Bytes body);
    void widen();

    Grants& grants();
    Loans& loans();
    bool may_refuse() const
    {
        return (grants_ && grants_->has_dead_keys()) || (loans_ && loans_->has_dead_keys());
    }
    bool await_adapter(Duration patience, auto is_busy);
    bool await_writes(Duration patience);
    bool await_windows();
    void cut();

    Sink& sink_;
    EndpointState& endpoint_;
    Duration patience_;
    WatchedSocket oob_;
    Keepalive keepalive_;
    std::unique_ptr<Wireup> wireup_;
    QueuePairSet& qps_;
    QueuePair* receiving_; // on which the next packet comes
    bool is_over_ = false; // and the sink has no more to hear
    bool is_bulk_withdrawn_ = false;
    bool has_refused_read_ = false;
    bool holds_direct_accesses_ = false; // so that such a read gets its turn
    std::uint8_t burst_length_ = 0;      // of the small operations since a poll
    std::uint32_t burst_poll_ = 0;
    StreamPosition reported_delivered_ = 0;
    PacketSender sender_;
    RemoteKeys keys_;
    std::unique_ptr<Grants> grants_; // once the peer has used a region
    std::unique_ptr<Loans> loans_;   // once this side has had something to lend
    DirectAccesses direct_;
    RangeReads reads_;
};

} // namespace weft::verbs
