// The effort to reach one peer, for the first time or again. Links are tried best first, and a
// link's addresses are raced.
//
// A first dial gives a route up at a failure that will last, and ends when none is left. A redial
// keeps trying all until the peer proves to be gone. Either ends once the peer's kernel has been
// silent for the timeout. An accepted connection is a sign of life, however long the answer takes.
#pragma once

#include <list>

#include "cm/active_handshake.h"

namespace weft {

class ConnectRace {
public:
    ConnectRace(DataPath& data_path, const Identity& identity, const Settings& settings,
                PeerConnection& peer, Instant now);

    // Starts what is due, and gives up on what has run out. Returns when to call again.
    Instant advance(Instant now);
    // The peer has its connection, or has been told that it gets none.
    bool is_over() const { return is_over_; }

    // Whether the peer may have a proof of ours that it has not answered.
    bool has_proved() const;
    // What has been tried so far, and with what result.
    std::string describe() const;

private:
    struct Lane {
        Route route;
        bool is_sure = false; // a refusal here is the peer's own
        std::unique_ptr<ActiveHandshake> attempt{};
        Instant started{};
        Instant due{}; // never, once it is given up
        unsigned failures = 0;
        int error = 0; // with `failure`
        std::string failure{};
        Instant refused_since = never;
        bool is_deserted = false; // refusals have gone on
    };

    void add_lanes(LinkKind link);
    bool is_held_up(const Lane& lane) const;
    void start(Lane& lane, Instant now);
    Instant watch(Lane& lane, Instant now);
    void on_ready(Lane& lane);
    void try_on(Lane& lane, const std::function<void()>& step);
    void fail(Lane& lane, const Error& error);
    bool is_peer_gone() const;
    bool is_accepted(const Lane& lane) const;
    int cause_of_refusal() const;
    void give_up(bool has_timed_out);

    DataPath& data_path_;
    const Identity& identity_;
    Duration timeout_;
    PeerConnection& peer_;
    bool is_redial_;
    bool is_over_ = false;
    std::list<Lane> lanes_;
    Instant next_start_{};
    Instant deadline_;
    Instant waits_for_link_until_; // if the peer answers, and no link that both allow works
    Instant expected_at_;          // of the next advance()
    Instant complains_at_;
};

} // namespace weft
