// Outgoing connections. Links are tried best first, and a link's addresses are raced.
#pragma once

#include <list>

#include "api/greeting_reader.h"
#include "api/transport.h"

namespace weft {

class Dialler {
public:
    Dialler(Transport& transport, const Identity& identity, const Settings& settings)
        : transport_(transport), identity_(identity), settings_(settings)
    {}

    // Starts what is due, and gives up on what has run out. Returns when to call again.
    Instant advance(Instant now);

    // Whether the contact may have a hello of ours that it has not answered.
    bool has_greeted(Contact& contact) const;
    // For a contact that has been reached another way.
    void cancel(Contact& contact) { dials_.erase(&contact); }

    // What has been tried so far, and with what result.
    std::string describe_attempts(Contact& contact) const;

private:
    struct Route {
        LinkKind link;
        std::optional<SocketAddress> address{};

        std::string text() const;
    };

    struct Attempt {
        Route route;
        Instant deadline; // for connecting. A peer that has accepted may take its time to answer.
        bool has_greeted = false;
        std::optional<WatchedSocket> socket{};
        Fd rings{};
        GreetingReader answer{};
    };

    struct Dial {
        Contact& contact;
        std::deque<Route> untried{};
        std::list<Attempt> attempts{};
        Instant next_start{};
        std::string failures{};
    };

    void begin(Contact& contact);
    Instant advance(Dial& dial, Instant now);
    void start_next(Dial& dial, Instant now);
    void on_ready(Dial& dial, Attempt& attempt);
    void greet(Dial& dial, Attempt& attempt);
    void take_answer(Dial& dial, Attempt& attempt);
    static void fail(Dial& dial, Attempt& attempt, std::string_view cause);
    void give_up(Dial& dial);

    Transport& transport_;
    const Identity& identity_;
    const Settings& settings_;
    std::unordered_map<Contact*, Dial> dials_;
};

} // namespace weft
