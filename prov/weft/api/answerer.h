// Incoming connections: accepts them, reads their hello, and welcomes or refuses the caller.
#pragma once

#include "api/dialler.h"

namespace weft {

class Answerer {
public:
    Answerer(Transport& transport, Identity& identity, Dialler& dialler);

    // Decides on callers that were kept waiting, and drops the silent. Returns when to call again.
    Instant advance(Instant now);

private:
    struct Door {
        LinkKind link;
        std::optional<WatchedSocket> socket{};
        Instant reopens = never;
    };

    struct Caller {
        LinkKind link;
        Instant deadline;
        std::optional<WatchedSocket> socket{};
        GreetingReader hello{};
        Contact* contact = nullptr; // once its hello is in and is meant for this endpoint
    };
    using CallerRef = std::list<Caller>::iterator;

    void accept_all(Door& door);
    // Runs `step`, which returns whether the caller is dealt with, and drops the caller if it
    // throws.
    void deal_with(CallerRef caller, bool (Answerer::*step)(Caller&));
    bool read_hello(Caller& caller);
    bool decide(Caller& caller);
    void welcome(Caller& caller);
    static void refuse(const Caller& caller, Verdict verdict) noexcept;

    Transport& transport_;
    const Identity& identity_;
    Dialler& dialler_;
    std::list<Door> doors_;
    std::list<Caller> callers_;
};

} // namespace weft
