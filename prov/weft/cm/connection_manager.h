// The control path of one endpoint: it connects to peers, accepts their connections and, at close,
// ends them. Every call needs the progress lock. endpoint_peers.h describes a reconnect.
#pragma once

#include "base/os/backoff.h"
#include "cm/acceptor.h"
#include "cm/connect_race.h"

namespace weft {

class ConnectionManager {
public:
    explicit ConnectionManager(EndpointPeers& endpoint);

    // Starts to accept connections at the endpoint's own sockets.
    void listen() { acceptor_.listen(); }
    // For a connection that has come to a listener.
    void take_over(IncomingConnection incoming);
    void cancel_connect(PeerConnection& peer) { races_.erase(&peer); }

    // Follows the handlers of the control sockets. Returns when to call again at the latest.
    Instant serve(Instant now);

    // Closing delivers what has been accepted, and says goodbye to every peer. The first call
    // starts that, unless it has. The caller makes progress until the second returns true.
    void begin_close();
    bool has_closed();
    void report_undelivered();

private:
    Instant advance_races(Instant now);
    Instant watch_session(Instant now);
    Instant fail_receives_soon(PeerConnection& peer, Instant now);
    bool try_close(PeerConnection& peer);
    std::string describe_race(PeerConnection& peer) const;

    struct Closing {
        std::vector<PeerConnection*> owed;
        std::size_t first_peers; // Later ones are seen out too, but must not keep the wait going.
        StallTimeout stall;
    };

    EndpointPeers& endpoint_;
    ConnectRaces races_;
    Acceptor acceptor_;
    Instant receives_fail_at_ = never;
    std::optional<Closing> closing_;
};

} // namespace weft
