#include "stopwatch.h"

#include "statistics.h"

namespace weft::bench {

Timing Stopwatch::timing() const
{
    // The median is over runs of laps: that is finer than the clock's tick, and charges a provider
    // for work that it does only every few messages. The tail needs single laps.
    constexpr std::uint64_t fewest_runs = 16;
    constexpr std::uint64_t longest_run = 64;
    const auto run = std::clamp<std::uint64_t>(turn_.laps / fewest_runs, 1, longest_run);
    return {.median_ns = median(samples(run)), .p99_ns = quantile(samples(1), 0.99)};
}

std::vector<double> Stopwatch::samples(std::uint64_t laps_each) const
{
    const auto messages = static_cast<double>(laps_each * turn_.messages_per_lap());
    std::vector<double> samples;
    samples.reserve(turn_.laps / laps_each);
    for (std::size_t end = last_of_warm_up() + laps_each; end < marks_.size(); end += laps_each) {
        // A coarse clock may not have ticked, and figures are divided by this.
        const Duration gap = std::max<Duration>(marks_[end] - marks_[end - laps_each], Duration(1));
        samples.push_back(static_cast<double>(gap.count()) / messages);
    }
    return samples;
}

} // namespace weft::bench
