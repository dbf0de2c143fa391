// What a run found, ready for any report.
#pragma once

#include "options.h"

namespace weft::bench {

// Another entry's time over this one's, taken round by round. Above 1 is faster.
struct Ratio {
    double median;
    double lower_quartile;
    double upper_quartile;
};

struct Speedup {
    std::size_t baseline; // A contestant. For a variant of a turn it is the same one.
    Ratio ratio;
};

// Figures are in the workload's unit.
struct Result {
    const Workload* workload;
    std::size_t contestant;
    Turn turn;
    bool lacking = false; // The provider cannot do this, so there are no figures.
    double median = 0;
    double p99 = 0;            // The slow tail: for a rate it is below the median.
    double resident_bytes = 0; // For each peer inserted.
    std::vector<double> rounds = {};
    std::optional<Speedup> speedup = {};
    std::optional<Ratio> share = {}; // Of the same contestant's figure in `workload->share_of`.
};

// With its unit.
std::string format_figure(double figure, const Workload& workload);

class Report {
public:
    virtual ~Report() = default;

    virtual void add_case(const std::vector<Result>& results) = 0;
    virtual void finish() {}
};

// These print to stdout. `identities` has one element for each contestant.
std::unique_ptr<Report> table_report(const Options& options, std::span<const Identity> identities);
std::unique_ptr<Report> json_report(const Options& options, std::span<const Identity> identities);
std::unique_ptr<Report> csv_report(const Options& options, std::span<const Identity> identities);

// Throws at once if the file cannot be written, and leaves it as it is until the run has succeeded.
std::unique_ptr<Report> plot_report(const Options& options);

} // namespace weft::bench
