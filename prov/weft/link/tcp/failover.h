// Finds out whether a connection that has stalled should be given up.
//
// It should if the peer can be reached some other way. If not, the network may come back, and then
// the old sockets still have what a peer sent before it exited.
#pragma once

#include <list>

#include "link/link.h"
#include "link/tcp/socket_quota.h"

namespace weft::tcp {

class Failover : NonMovable {
public:
    // `on_way_out` is told when a probe has found one.
    Failover(Connection& connection, Instant now, std::function<void()> on_way_out)
        : connection_(connection), stalled_since_(now), on_way_out_(std::move(on_way_out))
    {}

    bool has_way_out() const { return has_way_out_; }

    // Each tries the peer's addresses, unless it has just done so.
    void on_primary_stalled(Duration round_trip, Instant now);
    void on_subflow_stalled(Duration round_trip, Instant now);

private:
    struct Probe {
        SocketQuota quota;
        std::unique_ptr<Join> join;
    };

    bool try_start_round(Duration round_trip, Instant now);
    void probe(const SocketAddress& address, bool takes_any_answer);
    Sink& sink() const { return connection_.link().sink(); }

    Connection& connection_;
    Instant stalled_since_;
    std::function<void()> on_way_out_;
    std::list<Probe> probes_;
    Instant next_round_;
    bool has_way_out_ = false;
};

} // namespace weft::tcp
