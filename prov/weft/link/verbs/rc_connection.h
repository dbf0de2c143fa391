// A verbs connection: its queue pair set, and the three kinds of traffic on that.
//
// A key that is refused ends the connection, which would leave in doubt the writes that the side
// that refuses is carrying out: its own direct ones, and those of the peer that it reads into
// place. So it has none under way while the peer may still use a dead key.
#pragma once

#include "link/verbs/direct_accesses.h"
#include "link/verbs/inflow.h"
#include "link/verbs/pinned_regions.h"
#include "link/verbs/rdma_cm.h"

namespace weft::verbs {

class RcConnection;
struct InLink;

// What the connections of one link have in common.
struct Commons {
    Sink& sink;
    LinkCounters& counters;
    RdmaCm& rdma_cm;
    MrCache& mr_cache;
    PinnedRegions& regions;
    Duration patience;
    List<QueuePairSet> agenda{};
    List<RcConnection, InLink> started{};
};

class RcConnection final : public Connection, public QueuePairSet, public ListHook<InLink> {
public:
    // `theirs` are the rails to call. Without them it expects calls.
    RcConnection(Commons& commons, const RailTokens& tokens, const Rails* theirs);
    ~RcConnection() override;

    bool is_settled(Instant now) override;
    bool has_gone_unanswered() const override { return has_gone_unanswered_; }
    bool has_been_called() override;
    Rails rails() const override;
    void start(Peer& peer, const Rails& rails) override;

    std::size_t write(BufferView bytes, bool is_awaited) override
    {
        return outflow_.write(bytes, is_awaited);
    }
    bool is_delivered() const override { return outflow_.is_delivered(); }
    void await_landing() override;
    void drain() override;
    const std::string& fault() const override { return QueuePairSet::fault(); }

    void share(const SharedRegion& region) override;
    bool reaches(const DirectAccess& access) const override { return direct_.reaches(access); }
    bool try_start(const DirectAccess& access) override
    {
        return direct_.try_start(access, allowed());
    }
    Unreported halt() override;

    // Deals with its news. Returns false if it is only waiting for room.
    bool attend();

    // The region's pages are no longer those that are pinned. Its key lives until the peer knows.
    void revoke(std::uint64_t key);
    // The region's key is about to die; its memory is taken away.
    void withdraw(std::uint64_t key);
    void withdraw(Extent memory);

private:
    struct Revoked {
        std::uint64_t key;
        std::shared_ptr<const PinnedRegion> region; // null once the key is dead
    };

    DirectAccesses::Allowed allowed() const;
    template <class IsBusy>
    bool await_adapter(Duration patience, IsBusy is_busy);
    bool await_writes(Duration patience);
    void on_confirmation(std::uint64_t revocations);
    bool take_news();
    void take_packet(PacketKind kind, Bytes body);
    void cut();

    Commons& commons_;
    Peer* peer_ = nullptr;
    bool is_calling_;
    Rails listed_;             // by the dialler
    Instant deadline_ = never; // for all of its calls
    bool has_gone_unanswered_ = false;
    bool is_over_ = false; // and the sink has no more to hear
    Outflow outflow_;
    std::optional<Inflow> inflow_;
    DirectAccesses direct_;
    std::unordered_map<std::uint64_t, std::weak_ptr<const PinnedRegion>> granted_;
    std::list<Revoked> revoked_; // and not yet confirmed
    std::uint64_t confirmed_ = 0;
};

} // namespace weft::verbs
