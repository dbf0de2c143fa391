// Has the contestants take turns, and compares them.
#pragma once

#include "pair.h"
#include "progress.h"
#include "report.h"
#include "schedule.h"

#include <deque>
#include <map>
#include <set>

namespace weft::bench {

class Tournament {
public:
    // Starts and opens every contestant, with room for any of the heats.
    Tournament(const Options& options, std::span<const Heat> heats);

    [[nodiscard]] std::span<const Identity> identities() const { return identities_; }

    // Plays the heat with that index, unless it has shared the rounds of an earlier one.
    std::vector<Result> run(std::size_t index);
    void close();

private:
    template <typename Action>
    void for_each_contestant(Action action);
    void extend(const Extension& extension);
    [[nodiscard]] bool lacks(const Entry& entry) const;
    void play_together(std::size_t whole);
    Timing play(const Workload& workload, Entry& entry);

    const Options& options_;
    std::span<const Heat> heats_;
    std::deque<Pair> pairs_;
    std::vector<Identity> identities_;
    std::set<std::pair<std::size_t, Capability>> lacking_; // With the contestant that lacks it.
    std::set<std::size_t> played_;                         // As given to play_together().
    std::map<const Entry*, std::vector<Timing>> timings_;  // One for each round.
    std::uint64_t turns_played_ = 0;
    std::optional<Progress> progress_;
};

} // namespace weft::bench
