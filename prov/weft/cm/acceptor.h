// An endpoint's listening sockets, and the clients that it has yet to welcome or drop. Until a
// client has proved itself, the time and the descriptors that it can take are bounded.
#pragma once

#include <list>

#include "cm/endpoint_config.h"
#include "cm/passive_handshake.h"

namespace weft {

class Acceptor {
public:
    using MakeHandshake = std::function<std::unique_ptr<PassiveHandshake>(
        IncomingConnection incoming, std::function<void()> on_ready)>;

    // It takes the endpoint's listening sockets. `on_activity` is told when next_due() may change.
    Acceptor(Poller<WatchedSocket>& poller, Fd& spare, EndpointConfig& config,
             MakeHandshake make_handshake, std::function<void()> on_activity);

    void listen();

    // For a connection that has come to another's socket. advance() must follow.
    void start_handshake(IncomingConnection incoming);

    // Decides on clients that were kept waiting, and drops the slow.
    void advance(Instant now);
    // When to call advance() at the latest.
    Instant next_due() const;

private:
    struct Port {
        SocketKind kind;
        std::optional<WatchedSocket> socket{};
        Instant reopens = never;
    };

    using Handshakes = std::list<std::unique_ptr<PassiveHandshake>>;

    void accept_all(Port& port);
    bool make_room(Instant now);
    void shed_client(Port& port, int error);
    static void shut(Port& port, Instant until);

    void deal_with(Handshakes::iterator handshake);
    void count_stranger(SocketKind kind, std::string_view cause);

    MakeHandshake make_handshake_;
    std::function<void()> on_activity_;
    PublishedCounters& counters_;
    Duration handshake_time_;
    std::size_t most_handshakes_; // in the whole process
    std::list<Port> ports_;
    Handshakes handshakes_; // oldest first
    Fd& spare_;             // makes room to tell a client that there is none
};

} // namespace weft
