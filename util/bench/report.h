// What a run found, ready for any report.
#pragma once

#include "options.h"

namespace weft::bench {

// The baseline's time over the contestant's, taken round by round. Above 1 is faster.
struct Speedup {
    std::size_t baseline; // A contestant. For a deep queue it is the same one, with an empty queue.
    double median;
    double lower_quartile;
    double upper_quartile;
};

// Figures are in the workload's unit.
struct Result {
    const Workload* workload;
    std::size_t contestant;
    Turn turn;
    double median;
    double p99; // The slow tail: for a rate it is below the median.
    std::vector<double> rounds;
    std::optional<Speedup> speedup;
};

class Report {
public:
    virtual ~Report() = default;

    virtual void add_heat(const std::vector<Result>& results) = 0;
    virtual void finish() {}
};

// Both print to stdout. `identities` has one element for each contestant.
std::unique_ptr<Report> table_report(const Options& options, std::span<const Identity> identities);
std::unique_ptr<Report> json_report(const Options& options, std::span<const Identity> identities);

} // namespace weft::bench
