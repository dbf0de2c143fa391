// A verbs connection, and the socket on which it was agreed. That stays open and idle, because a
// queue pair does not notice that its peer has ended, nor tell that from a broken network.
#pragma once

#include "link/tcp/meeting.h"
#include "link/tcp/pulse.h"
#include "link/verbs/link.h"

namespace weft {

class Tether : public ListHook<> {
public:
    // Those of one endpoint.
    struct Set {
        List<Tether> all;
        std::size_t local_count = 0;
    };

    Tether(Set& set, Peer& peer, std::unique_ptr<verbs::Connection> connection,
           Poller<WatchedSocket>& control, Fd socket, Duration timeout,
           std::function<void()> on_hangup);
    ~Tether();
    Tether(const Tether&) = delete;
    Tether& operator=(const Tether&) = delete;

    Peer& peer() const { return peer_; }
    verbs::Connection& connection() const { return *connection_; }
    tcp::Pulse& pulse() { return pulse_; }

    bool is_local() const { return is_local_; }
    bool has_hung_up() const { return weft::has_hung_up(socket_.fd()); }

    // The adapter's own acknowledgement may be lost with the queue pair.
    void answer_goodbye() const;
    bool is_delivered() const;

private:
    Set& set_;
    Peer& peer_;
    WatchedSocket socket_;
    tcp::Pulse pulse_;
    bool is_local_;
    std::unique_ptr<verbs::Connection> connection_;
};

} // namespace weft
