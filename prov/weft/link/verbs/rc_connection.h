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
struct Shared {
    Sink& sink;
    RdmaCm& rdma_cm;
    MrCache& mr_cache;
    Duration patience;
    List<QueuePairSet> ready_list{};
};

// What those of one endpoint have to themselves, so that closing it takes no key from another.
struct EndpointState {
    EndpointState(MrCache& mr_cache, LinkCounters& counters) : counters(counters), regions(mr_cache)
    {}

    LinkCounters& counters;
    PinnedRegions regions;
    List<RcConnection, InLink> started;
};

class RcConnection final : public DirectPath, public QueuePairSet, public ListHook<InLink> {
public:
    // `theirs` are the rails to call. Without them it expects calls.
    RcConnection(Shared& shared, EndpointState& endpoint, const RailTokens& tokens,
                 const Rails* theirs);
    ~RcConnection();

    // ---- During the handshake.

    // On the side that has called: whether there is no point in waiting for more rails, and whether
    // some call has had no answer.
    bool is_settled(Instant now);
    bool has_gone_unanswered() const { return has_gone_unanswered_; }
    // On the other side: whether any call has arrived.
    bool has_been_called();
    // Those of the active side's rails that are connected.
    Rails rails() const;
    // Keeps these of them, or throws if one is not connected.
    void start(Peer& peer, const Rails& rails);

    // ---- From then on, as Connection and DirectPath have them.

    // Long pieces must stay as they are until the peer has acknowledged them.
    std::size_t write(BufferView bytes, bool is_awaited)
    {
        return outflow_.write(bytes, is_awaited);
    }
    // Unless the last write was awaited, this may stay false.
    bool is_delivered() const { return outflow_.is_delivered(); }
    void await_landing();
    void drain();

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

    Shared& shared_;
    EndpointState& endpoint_;
    Peer* peer_ = nullptr;
    bool is_calling_;
    Rails listed_;             // by the active side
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
