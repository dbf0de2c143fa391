// Has the contestants take turns, and compares them.
#pragma once

#include "pair.h"
#include "report.h"
#include "schedule.h"

#include <deque>

namespace weft::bench {

class Tournament {
public:
    // Starts and opens every contestant, with room for any of the heats.
    Tournament(const Options& options, std::span<const Heat> heats);

    [[nodiscard]] std::span<const Identity> identities() const { return identities_; }

    std::vector<Result> run(const Heat& heat);
    void close();

private:
    template <typename Action>
    void for_each_contestant(Action action);
    Timing play(const Workload& workload, Entry& entry);

    const Options& options_;
    std::deque<Pair> pairs_;
    std::vector<Identity> identities_;
    std::uint64_t turns_played_ = 0;
};

} // namespace weft::bench
