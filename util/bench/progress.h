// A line on a terminal's stderr that shows how far a long run has come.
#pragma once

#include "cli/units.h"

namespace weft::bench {

class Progress {
public:
    explicit Progress(std::uint64_t turns) : turns_(turns) {}
    ~Progress() { clear(); }

    // Between turns, so that it disturbs none.
    void advance(const std::string& subject);
    // Before anything else is printed.
    void clear();

private:
    std::uint64_t turns_;
    std::uint64_t done_ = 0;
    Clock::time_point start_ = Clock::now();
    Clock::time_point next_drawing_ = start_ + std::chrono::seconds(1);
    bool is_drawn_ = false;
};

} // namespace weft::bench
