// librdmacm, which finds the addresses and the path on every kind of network: a link's listeners,
// its events, and the steps that make a queue pair ready.
#pragma once

#include "base/settings.h"
#include "link/verbs/queue_pair.h"

namespace weft::verbs {

// For how long a queue pair retries when it gets no acknowledgement.
Duration retry_time(const Settings& settings);

// A copy, since an id cannot be destroyed until its event has been acknowledged.
struct CmEvent : rdma_cm_event {
    CmPrivateData private_data{};
};

// The context of an id.
class CmEventHandler {
public:
    virtual void on_event(const CmEvent& event) = 0;

protected:
    ~CmEventHandler() = default;
};

// Takes the connect requests that have its token, and perhaps has work for later.
class CmClient : public ListHook<> {
public:
    // Takes the id, or throws.
    virtual void on_request(Rail& rail, CmId& id, const CmEvent& event) = 0;
    // Returns when to call again.
    virtual Instant on_timer(Instant now) = 0;

    virtual ~CmClient() { List<CmClient>::exclude(*this); }

protected:
    CmClient() : ListHook{} {}
};

class RdmaCm {
public:
    RdmaCm(const Settings& settings, Poller<WatchedSocket>& control,
           std::function<void()> on_stranger);

    Duration connect_time() const { return connect_time_; }

    // Throws if it cannot. A rail's index is its place.
    void listen_on(Rail& rail);
    Rail& rail_in(std::size_t place) const { return *listeners_[place].rail; }
    // Of the rails that are up.
    Rails listeners();
    // Those that are up, by the place of the peer's that each can reach.
    std::array<Rail*, most_rails> pair_with(const Rails& theirs) const;

    void admit(const CmTokens::Token& token, CmClient& client);
    void expire(const CmTokens::Token& token);
    // It is called until it has nothing more to wait for.
    void add_timer(CmClient& client) { timed_.include(client); }
    // Keeps it until then. Its counts go to `unread_counters`.
    void linger(std::unique_ptr<CmClient> client);
    LinkCounters unread_counters{};
    Instant on_timer(Instant now);
    void take_events();

    // ---- The steps of the side that connects, and of the one that accepts. Each may throw.

    CmId resolve_address(const Rail& rail, const SocketAddress& to, CmEventHandler& handler) const;
    void resolve_route(rdma_cm_id& id, const Rail& rail) const;
    void connect(rdma_cm_id& id, QueuePair& qp, const CmTokens::Token& token) const;
    void establish(QueuePair& qp, const CmEvent& reply) const;
    void accept(QueuePair& qp, const CmEvent& request, const CmTokens::Token& token) const;

private:
    struct Listener {
        Rail* rail;
        CmId id; // null while its address is on another port
        SocketAddress address;
    };
    struct Admitted {
        CmTokens::Token token;
        CmClient* client;
    };

    void listen(Listener& listener);
    void on_listener_event(const CmEvent& event);
    void on_request(const CmEvent& event);
    void move_to(ibv_qp_state state, rdma_cm_id& id, QueuePair& qp,
                 const rdma_conn_param& terms = {}) const;

    Duration connect_time_;
    Duration retry_time_;
    std::uint8_t traffic_class_;
    std::function<void()> on_stranger_;
    CmChannel channel_;
    std::vector<Listener> listeners_;
    std::unordered_map<std::uint64_t, Admitted> admitted_; // by the start of the token
    List<CmClient> timed_;
    // A request may come late, as when two peers connect to each other, and is then no stranger's.
    std::array<std::optional<CmTokens::Token>, 64> expired_{};
    std::size_t expired_count_ = 0;
    std::vector<std::unique_ptr<CmClient>> lingering_;
    WatchedSocket events_;
    ForkHandler in_children_{[this] { close(std::exchange(channel_->fd, -1)); }};
};

bool are_equal(const CmTokens::Token& one, const CmTokens::Token& other);

} // namespace weft::verbs
