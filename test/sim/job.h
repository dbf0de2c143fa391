// A random application on every node of a network, and all that must hold while it runs and after.
#pragma once

#include "sim/accesses.h"
#include "sim/messages.h"

namespace weft::sim {

class Job {
public:
    Job(Random& random, const Shape& shape, Events& events);

    // Makes so many calls, with the network at work in between. A share of them are one-sided.
    void run(unsigned calls, unsigned one_sided_percent);
    void close(Rank rank);
    // As the background threads do while senders are held back. Returns whether any may go on.
    bool review(const Activity& activity);
    // Matches or cancels whatever is left, and checks that everything has then ended as it should.
    void finish();

    // For calls that a test has made itself.
    // Follows whatever has happened at that end.
    void check_step(const End& end);
    void check_completions();

    Network network;
    Messages messages;
    Accesses accesses;
    // Has its chance after each step.
    std::function<void(End&)> disturb = [](End&) {};

private:
    void act(End& end, unsigned one_sided_percent);
    void check_completions(Rank rank);
    void check_at_rest(const End& end) const;
    static void check_nothing_is_left(Node& node);

    Random& random_;
    std::vector<bool> has_failed_; // for each end's peer
};

} // namespace weft::sim
