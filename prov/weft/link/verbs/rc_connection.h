// A verbs connection: its queue pairs, the three kinds of traffic on them, and the socket on which
// they were agreed. That stays open and idle as an out-of-band channel, because a queue pair does
// not notice that its peer has ended, nor tell that from a broken network.
//
// A key that is refused ends the connection, which would leave in doubt the writes that the side
// that refuses is carrying out: its own direct ones, and those of the peer that it reads into
// place. So it has none under way while the peer may still use a dead key.
#pragma once

#include "link/verbs/pinned_regions.h"
#include "link/verbs/rdma_cm.h"
#include "link/verbs/stream_receiver.h"

namespace weft::verbs {

class RcConnection;

// What an endpoint has to itself on a shared link, so that closing it takes no key from another.
struct EndpointState {
    explicit EndpointState(MrCache& mr_cache) : mr_cache(mr_cache), regions(mr_cache) {}

    MrCache& mr_cache;
    PinnedRegions regions;
    List<RcConnection, EndpointState> connections;
};

class RcConnection final : public Connection, DirectPath, public ListHook<EndpointState> {
public:
    RcConnection(Link& link, EndpointState& endpoint, ConnectParams& params);
    ~RcConnection() override;

    // Long pieces must stay as they are until the peer has acknowledged them.
    Written write(Outbox& outbox, bool is_awaited) override;
    // A post to an adapter costs too little to wait for more unless that is promised.
    bool should_batch(std::size_t, std::size_t unsent, bool has_fi_more) override
    {
        return has_fi_more && unsent < traits.copy_max;
    }
    void drain() override;
    void answer_goodbye(Bytes ack) override;
    // Unless the last write was awaited, this may stay false.
    bool is_delivered() const override;
    StreamPosition transmitted(const Outbox& outbox) override
    {
        return sender_.is_delivered() ? outbox.sent() : outbox.released();
    }
    Keepalive* keepalive() override { return &keepalive_; }
    // The end of the peer breaks the queue pairs too, and is no fault of verbs.
    std::string fault() const override { return has_hung_up(oob_.fd()) ? "" : qps_->fault(); }
    DirectPath* direct_path() override { return this; }
    void await_placement() override;

    void share(const SharedRegion& region) override;
    bool reaches(const DirectAccess& access) const override { return direct_.reaches(access); }
    bool try_start(const DirectAccess& access) override
    {
        return direct_.try_start(access, allowed());
    }
    Unreported halt() override;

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
    bool await_adapter(Duration patience, auto is_busy);
    bool await_writes(Duration patience);
    void on_confirmation(std::uint64_t revocations);
    bool progress();
    bool handle_completions();
    void take_packet(PacketKind kind, Bytes body);
    void cut();

    Sink& sink_;
    EndpointState& endpoint_;
    Duration patience_;
    WatchedSocket oob_;
    Keepalive keepalive_;
    std::unique_ptr<QueuePairSet> qps_;
    bool is_over_ = false; // and the sink has no more to hear
    StreamSender sender_;
    DirectAccesses direct_;
    StreamReceiver receiver_;
    std::unordered_map<std::uint64_t, std::weak_ptr<const PinnedRegion>> granted_;
    std::list<Revoked> revoked_; // and not yet confirmed
    std::uint64_t confirmed_ = 0;
};

} // namespace weft::verbs
