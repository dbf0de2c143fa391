// A contestant's two workers, as the controller sees them. The controller is the process that the
// user started: it orders the turns and keeps the time limit, and sleeps while they are run.
#pragma once

#include "channel.h"
#include "options.h"
#include "process.h"

namespace weft::bench {

class Pair {
public:
    // Starts the leader, and the follower here or on the server; or else the job that has both.
    Pair(const Options& options, std::size_t contestant);

    // Opens both backends and introduces them. Returns the leader's identity.
    Identity open(const Setup& setup);

    // Returns false if either side's provider lacks the capability.
    bool extend(const Extension& extension);

    Timing run_turn(const Turn& turn);
    void close();

private:
    struct Side {
        std::string name;
        std::optional<Channel> channel;
        std::optional<Process> process; // Unless it runs on the server. A job's is its leader's.
    };

    void launch(const std::string& command, const std::string& source);
    void start(Side& side, Role role, unsigned cpu, const BackendFactory& make_backend);
    template <typename Action>
    static void with_side(Side& side, Action action);
    void tell_both(const Message& message);
    template <typename Answer>
    std::array<Answer, 2> answers();
    template <typename Answer>
    std::array<Answer, 2> swap_answers();

    Duration timeout_;
    std::array<Side, 2> sides_; // The leader, then the follower.
};

} // namespace weft::bench
