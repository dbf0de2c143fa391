// The effort to reach one peer, for the first time or again. The local socket and TCP are tried in
// the order of their links, and the TCP addresses are raced.
//
// A first connect gives a route up at a failure that will last, and ends when none is left. A
// reconnect keeps trying all until the peer proves to be gone. Either ends once the peer's kernel
// has been silent for the timeout. An accepted connection is a sign of life, however long the
// answer takes.
#pragma once

#include <list>
#include <unordered_map>

#include "cm/active_handshake.h"

namespace weft {

class ConnectRace {
public:
    ConnectRace(PeerConnection& peer, Instant now);

    // Starts what is due, and gives up on what has run out. Returns when to call again.
    Instant advance(Instant now);
    // The peer has its connection, or has been told that it gets none.
    bool is_over() const { return is_over_; }

    // Whether the peer may have a proof of ours that it has not answered.
    bool has_proved() const;
    // What has been tried so far, and with what result.
    std::string describe() const;

private:
    struct Candidate {
        Route route;
        bool is_sure = false; // a refusal here is the peer's own
        std::unique_ptr<ActiveHandshake> handshake{};
        Instant started{};
        Instant due{}; // never, once it is given up
        unsigned failures = 0;
        int error = 0; // with `failure`
        std::string failure{};
        Instant refused_since = never;
        bool is_deserted = false; // refusals have gone on
    };

    void add_candidates(SocketKind kind);
    void add_candidates_at(SocketKind kind, const SocketAddress& address);
    bool is_held_up(const Candidate& one) const;
    void start(Candidate& one, Instant now);
    Instant watch(Candidate& one, Instant now);
    void on_ready(Candidate& one);
    void try_on(Candidate& one, const std::function<void()>& step);
    void fail(Candidate& one, const Error& error);
    bool is_peer_gone() const;
    bool is_accepted(const Candidate& one) const;
    int cause_of_refusal() const;
    void give_up(bool has_timed_out);

    EndpointPeers& endpoint_;
    Duration timeout_;
    PeerConnection& peer_;
    bool is_reconnect_;
    bool is_over_ = false;
    bool has_found_peer_ = false; // it has answered a hello
    std::list<Candidate> candidates_;
    Instant next_start_{};
    Instant deadline_;
    Instant waits_for_link_until_; // if the peer answers, and no link that both allow works
    Instant expected_at_;          // of the next advance()
    Instant complains_at_;
};

// Those of one endpoint.
using ConnectRaces = std::unordered_map<PeerConnection*, ConnectRace>;

} // namespace weft
