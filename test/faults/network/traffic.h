// This process and a child, with traffic of every kind between them in which a lost, repeated or
// reordered operation shows.
#pragma once

#include "base/bytes.h"
#include "support/window.h"
#include "timeouts.h"

namespace weft::test {

// One side's half. Both sides do the same in each round.
class Traffic {
public:
    Traffic(Role role, const Channel& other);

    void start_round();
    void finish_round();
    void check_totals(); // Once both sides have finished.

    // Whether the round's largest message has begun to arrive, and has yet to end.
    bool is_mid_message() const;
    bool has_largest_message() const { return largest_->done(); }

    std::uint64_t count(Counter which) const { return endpoint.counters().total(which); }

    Endpoint endpoint;
    const fi_addr_t peer;

private:
    std::uint64_t seed_of(Role sender, std::size_t item) const;

    Role role_;
    Window window_;
    Place remote_{};
    std::uint64_t rounds_ = 0;
    std::uint64_t additions_ = 0;
    const Op* largest_ = nullptr;
    std::vector<const Op*> started_;
    std::vector<std::function<void()>> checks_;
};

class TrafficPair {
public:
    // The role is this process's. The child lives on the other host, if there is one.
    explicit TrafficPair(Role role, const OtherHost* host = nullptr);

    void start_round();
    void finish_round();
    void run_round();

    // Makes the child go without calling weft. It does its part of a round afterwards.
    void keep_child_busy(double seconds) const;

    // One more round, the totals on both sides, and the child's exit.
    void end();

    Child child;
    Traffic traffic;
};

bool is_untouched(ByteView received);

// Makes the socket buffers of this private host far smaller than a round.
void shrink_socket_buffers();
void await_zero_window();

} // namespace weft::test
