// An endpoint's listening sockets, and the callers that it has yet to welcome or drop. Until a
// caller has proved itself, the time and the descriptors that it can take are bounded.
#pragma once

#include <list>

#include "base/published_counters.h"
#include "cm/passive_handshake.h"

namespace weft {

class Acceptor {
public:
    using MakeHandshake = std::function<std::unique_ptr<PassiveHandshake>(
        IncomingConnection call, std::function<void()> on_ready)>;

    Acceptor(Poller<WatchedSocket>& poller, std::vector<ListeningSocket> listeners,
             MakeHandshake make_handshake, PublishedCounters& counters, Duration timeout);

    // For a call that has come to another's socket. advance() must follow.
    void let_in(IncomingConnection call);

    // Decides on callers that were kept waiting, and drops the slow.
    void advance(Instant now);
    // When to call advance() at the latest.
    Instant next_due() const;

private:
    struct Door {
        LinkKind link;
        std::optional<WatchedSocket> socket{};
        Instant reopens = never;
    };

    using Handshakes = std::list<std::unique_ptr<PassiveHandshake>>;

    void accept_all(Door& door);
    bool make_room(Instant now);
    void shed_caller(Door& door, int error);
    static void shut(Door& door, Instant until);

    void deal_with(Handshakes::iterator handshake);
    void count_stranger(LinkKind link, std::string_view cause);

    MakeHandshake make_handshake_;
    PublishedCounters& counters_;
    Duration handshake_time_;
    std::size_t most_handshakes_; // in the whole process
    std::list<Door> doors_;
    Handshakes handshakes_; // oldest first
    Fd spare_;              // makes room to tell a caller that there is none
};

} // namespace weft
