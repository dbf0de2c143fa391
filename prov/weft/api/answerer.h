// An endpoint's listening sockets, and the callers that it has yet to welcome or drop. Until a
// caller has proved itself, the time and the descriptors that it can take are bounded.
#pragma once

#include "api/visitor.h"

namespace weft {

class Answerer {
public:
    Answerer(Transport& transport, Identity& identity, Dialler& dialler, Duration timeout);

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

    using Visitors = std::list<std::optional<Visitor>>;

    void accept_all(Door& door);
    bool make_room(Instant now);
    void shed_caller(Door& door, int error);
    static void shut(Door& door, Instant until);
    void let_in(LinkKind link, Fd socket);
    void deal_with(Visitors::iterator visitor);
    void count_stranger(LinkKind link, std::string_view cause);

    Transport& transport_;
    const Identity& identity_;
    Dialler& dialler_;
    Duration handshake_time_;
    std::size_t most_visitors_; // in the whole process
    std::list<Door> doors_;
    Visitors visitors_; // oldest first
    Fd spare_;          // makes room to tell a caller that there is none
};

} // namespace weft
