// A verbs connection: its braid, and the three kinds of traffic on that.
#pragma once

#include "link/verbs/direct_accesses.h"
#include "link/verbs/inflow.h"
#include "link/verbs/switchboard.h"

namespace weft::verbs {

class Conduit;
struct InLink;

// What the connections of one link have in common.
struct Commons {
    Sink& sink;
    LinkCounters& counters;
    Switchboard& switchboard;
    Registrar& registrar;
    PinnedRegions& regions;
    List<Braid> agenda{};
    List<Conduit, InLink> started{};
};

class Conduit final : public Connection, public Braid, public ListHook<InLink> {
public:
    // `theirs` are the rails to call. Without them it expects calls.
    Conduit(Commons& commons, const RailTokens& tokens, const Rails* theirs);
    ~Conduit() override;

    bool is_settled(Instant now) override;
    bool has_gone_unanswered() const override { return has_gone_unanswered_; }
    bool has_been_called() override;
    Rails rails() const override;
    void start(Peer& peer, const Rails& rails) override;

    std::size_t write(BufferView bytes, bool is_last) override
    {
        return outflow_.write(bytes, is_last);
    }
    bool is_delivered() const override { return outflow_.is_delivered(); }
    void drain() override;
    const std::string& fault() const override { return Braid::fault(); }

    void share(const SharedRegion& region) override;
    bool reaches(const DirectAccess& access) const override { return direct_.reaches(access); }
    bool try_start(const DirectAccess& access) override { return direct_.try_start(access); }
    Unreported halt() override;

    // Deals with its news. Returns false if it is only waiting for room.
    bool attend();

    // The region is no longer pinned; its memory is taken away.
    void unshare(std::uint64_t key);
    void withdraw(Extent memory);

private:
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
};

} // namespace weft::verbs
