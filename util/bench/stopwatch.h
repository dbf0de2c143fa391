// Times the laps of one turn.
#pragma once

#include "cli/units.h"
#include "turn.h"

#include <vector>

namespace weft::bench {

class Stopwatch {
public:
    explicit Stopwatch(const Turn& turn) : turn_(turn), marks_(turn.laps_with_warm_up()) {}

    // Call at the same point of every lap, warm-up included. The gaps between marks are then whole
    // laps wherever that point is, so choose one where the caller would only be waiting.
    void mark(std::uint64_t lap) { marks_[lap] = Clock::now(); }

    [[nodiscard]] Timing timing() const;

    // Of the laps that are timed.
    [[nodiscard]] Clock::time_point start() const { return marks_[last_of_warm_up()]; }
    [[nodiscard]] Clock::time_point end() const { return marks_.back(); }

private:
    [[nodiscard]] std::size_t last_of_warm_up() const { return marks_.size() - turn_.laps - 1; }
    [[nodiscard]] std::vector<double> samples(std::uint64_t laps_each) const;

    Turn turn_;
    std::vector<Clock::time_point> marks_;
};

} // namespace weft::bench
