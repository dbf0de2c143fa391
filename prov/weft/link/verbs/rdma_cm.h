// Connects queue pairs through librdmacm, which finds the addresses and the path on either kind of
// network. The active side of a handshake lists its rails, and the passive side connects to them.
// A connect request is accepted only with the token of a handshake that is under way.
#pragma once

#include "link/link.h"
#include "link/verbs/queue_pair.h"

namespace weft::verbs {

// For how long a queue pair retries when it gets no acknowledgement.
Duration retry_time(const Settings& settings);

class CmSetup;

class RdmaCm {
public:
    RdmaCm(const Settings& settings, Poller<WatchedSocket>& control,
           std::function<void()> on_stranger);

    // Throws if it cannot. A rail's index is its place.
    void listen_on(Rail& rail);

private:
    friend CmSetup;

    struct Listener {
        Rail* rail;
        CmId id;
        SocketAddress address;
    };
    // A copy, since an id cannot be destroyed until its event has been acknowledged.
    struct Event : rdma_cm_event {
        CmPrivateData private_data{};
    };

    std::array<Rail*, most_rails> pair_with(const Rails& theirs) const;
    void resolve(QueuePair& qp, const SocketAddress& address) const;
    void take_events();
    Rail& rail_of(const rdma_cm_id* listener) const;
    CmSetup* find_setup(auto matches) const;
    void on_request(const Event& event);
    void on_progress(QueuePair& qp, const Event& event);
    void make_ready(QueuePair& qp, const Event& event) const;

    Duration connect_time_;
    Duration retry_time_;
    std::uint8_t traffic_class_;
    std::function<void()> on_stranger_;
    CmChannel channel_;
    std::vector<Listener> listeners_;
    List<CmSetup> setups_;
    // A request may come late, as when two peers connect to each other, and is then no stranger's.
    std::array<std::optional<CmTokens::Token>, 64> expired_{};
    std::size_t expired_count_ = 0;
    WatchedSocket events_;
    ForkHandler in_children_{[this] { close(std::exchange(channel_->fd, -1)); }};
};

// The queue pairs of one handshake, while they connect.
class CmSetup final : public Setup, public ListHook<> {
public:
    CmSetup(RdmaCm& cm, std::unique_ptr<QueuePairSet> qps, const CmTokens& tokens)
        : ListHook{}, cm_(cm), qps_(std::move(qps)), tokens_(tokens)
    {}
    ~CmSetup() override { leave(); }

    // One of these comes first: on the active side, and on the passive side.
    void listen();
    void connect(const Rails& theirs);

    LinkAddress address() const override;
    bool is_ready(Instant now) override;
    bool was_reached() override;

    // Starts the queue pairs on these rails, or throws if one is missing.
    std::unique_ptr<QueuePairSet> finish(const Rails& rails);

private:
    friend RdmaCm;

    Rails connected_rails() const;
    void leave();

    RdmaCm& cm_;
    std::unique_ptr<QueuePairSet> qps_;
    CmTokens tokens_;
    bool is_listening_ = false;
    Rails listed_{};           // by the active side
    Instant deadline_ = never; // for all of the queue pairs
    bool has_gone_unanswered_ = false;
};

} // namespace weft::verbs
