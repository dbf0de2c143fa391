// Connects queue pairs through librdmacm, which finds the addresses and the path on either kind of
// network. A call is accepted only with the token of a handshake that is under way.
#pragma once

#include "link/verbs/queue_pair_set.h"

namespace weft::verbs {

class RdmaCm {
public:
    struct Options {
        Duration call_time; // for a queue pair to connect
        Duration patience;  // with one that has, and gets no acknowledgement
        std::uint8_t dscp;
    };

    RdmaCm(const Options& options, Poller<WatchedSocket>& control,
           std::function<void()> on_stranger);

    // Throws if it cannot. A rail's index is its place.
    void listen_on(Rail& rail);
    // Those that are up.
    Rails rails() const;

    // Each adds queue pairs to the queue pair set, until forget(). What fails is noted there.
    void expect(QueuePairSet& qp_set, const RailTokens& tokens);
    void call(QueuePairSet& qp_set, const RailTokens& tokens, const Rails& theirs);
    void forget(QueuePairSet& qp_set);

    // For whoever cannot wait until the control sockets are served.
    void take_events();

private:
    struct Listener {
        Rail* rail;
        CallId id;
        SocketAddress address;
    };
    struct Setup {
        RailTokens tokens;
        bool is_calling;
    };
    // A copy, since an id cannot be destroyed until its event has been given back.
    struct Event {
        rdma_cm_event_type type;
        int status;
        rdma_cm_id* id;
        rdma_cm_id* listener;
        std::uint8_t reads_in;
        std::uint8_t reads_out;
        Calling calling;
    };

    std::array<Rail*, most_rails> pair_with(const Rails& theirs) const;
    void dial(QueuePair& qp, const SocketAddress& address) const;
    const Listener& listener_with(const rdma_cm_id* id) const;
    void on_request(const Event& event);
    void on_progress(QueuePair& qp, const Event& event);
    static rdma_conn_param terms_for(const QueuePair& qp, const Calling& calling);
    void make_ready(QueuePair& qp, const Event& event) const;

    Options options_;
    std::function<void()> on_stranger_;
    CallChannel channel_;
    std::vector<Listener> listeners_;
    std::unordered_map<QueuePairSet*, Setup> setups_;
    // A call may come late, as when two peers have dialled each other, and is then no stranger's.
    std::array<std::optional<RailTokens::Token>, 64> expired_{};
    std::size_t expired_count_ = 0;
    std::optional<WatchedSocket> events_;
    ForkHandler in_children_{[this] { close(std::exchange(channel_->fd, -1)); }};
};

} // namespace weft::verbs
