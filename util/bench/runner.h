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

class Runner {
public:
    // Starts and opens every contestant, with room for any of the test cases.
    Runner(const Options& options, std::span<const TestCase> cases);

    [[nodiscard]] std::span<const Identity> identities() const { return identities_; }

    // Runs the test case with that index, unless it has shared the rounds of an earlier one.
    std::vector<Result> run(std::size_t index);
    void close();

private:
    template <typename Action>
    void for_each_contestant(Action action);
    void extend(const Extension& extension);
    [[nodiscard]] bool lacks(const Entry& entry) const;
    void run_together(std::size_t whole);
    Timing run_turn(const Workload& workload, Entry& entry);

    const Options& options_;
    std::span<const TestCase> cases_;
    std::deque<Pair> pairs_;
    std::vector<Identity> identities_;
    std::set<std::pair<std::size_t, Capability>> lacking_; // With the contestant that lacks it.
    std::set<std::size_t> finished_;                       // As given to run_together().
    std::map<const Entry*, std::vector<Timing>> timings_;  // One for each round.
    std::uint64_t turns_run_ = 0;
    std::optional<Progress> progress_;
};

} // namespace weft::bench
