// A verbs connection, and the socket on which it was agreed. That stays open and idle, because a
// queue pair does not notice that its peer has ended, nor tell that from a broken network.
#pragma once

#include "link/tcp/keepalive.h"
#include "link/tcp/meeting.h"
#include "link/verbs/link.h"

namespace weft {

class OobChannel : public ListHook<> {
public:
    // Those of one endpoint.
    struct Set {
        List<OobChannel> all;
        std::size_t local_count = 0;
    };

    OobChannel(Set& set, Peer& peer, std::unique_ptr<verbs::Connection> connection,
               Poller<WatchedSocket>& control, Fd socket, Duration timeout,
               std::function<void()> on_hangup);
    ~OobChannel();
    OobChannel(const OobChannel&) = delete;
    OobChannel& operator=(const OobChannel&) = delete;

    Peer& peer() const { return peer_; }
    verbs::Connection& connection() const { return *connection_; }
    tcp::Keepalive& keepalive() { return keepalive_; }

    bool is_local() const { return is_local_; }
    bool has_hung_up() const { return weft::has_hung_up(socket_.fd()); }

    // The adapter's own acknowledgement may be lost with the queue pair.
    void answer_goodbye() const;
    bool is_delivered() const;

private:
    Set& set_;
    Peer& peer_;
    WatchedSocket socket_;
    tcp::Keepalive keepalive_;
    bool is_local_;
    std::unique_ptr<verbs::Connection> connection_;
};

} // namespace weft
