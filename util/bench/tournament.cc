#include "tournament.h"

#include "fabric_player.h"
#include "payload.h"
#include "statistics.h"

namespace weft::bench {
namespace {

// Unrecorded turns, in which connections are made and the number of laps settles.
constexpr int practice_rounds = 3;
constexpr std::uint64_t min_laps = 3;

Setup setup_for(const Options& options, std::span<const Heat> heats)
{
    Setup setup{options.threading, options.matching, options.header > 0};
    for (const Heat& heat : heats)
        for (const Entry& entry : heat.entries)
            setup.memory_bytes = std::max(setup.memory_bytes, memory_for(entry.turn));
    return setup;
}

std::uint64_t laps_to_fill(Duration time, const Turn& turn, const Timing& pace)
{
    const double lap_ns = pace.median_ns * static_cast<double>(turn.messages_per_lap());
    const double laps = static_cast<double>(time.count()) / lap_ns;
    return static_cast<std::uint64_t>(std::clamp<double>(laps, min_laps, max_laps));
}

// The machine drifts between rounds, so only turns of the same round are compared.
Speedup compare(std::span<const Timing> own, std::span<const Timing> base, std::size_t baseline)
{
    std::vector<double> ratios;
    for (std::size_t round = 0; round < own.size(); ++round)
        ratios.push_back(base[round].median_ns / own[round].median_ns);
    return {baseline, median(ratios), quantile(ratios, 0.25), quantile(ratios, 0.75)};
}

Result summarize(const Workload& workload, const Entry& entry, std::span<const Timing> timings)
{
    const auto bytes = static_cast<double>(entry.turn.message_bytes());
    std::vector<double> medians;
    std::vector<double> tails;
    for (const Timing& timing : timings) {
        medians.push_back(workload.figure(timing.median_ns, bytes));
        tails.push_back(workload.figure(timing.p99_ns, bytes));
    }
    return {&workload, entry.contestant, entry.turn, median(medians), median(tails), medians, {}};
}

} // namespace

template <typename Action>
void Tournament::for_each_contestant(Action action)
{
    for (std::size_t index = 0; index < options_.contestants.size(); ++index) {
        try {
            action(index);
        } catch (const Failure& failure) {
            throw failure.about(options_.contestants[index].label);
        }
    }
}

Tournament::Tournament(const Options& options, std::span<const Heat> heats) : options_(options)
{
    const Setup setup = setup_for(options, heats);
    for_each_contestant([&](std::size_t index) { pairs_.emplace_back(options, index); });
    for_each_contestant(
        [&](std::size_t index) { identities_.push_back(pairs_[index].open(setup)); });
}

void Tournament::close()
{
    for_each_contestant([&](std::size_t index) { pairs_[index].close(); });
}

std::vector<Result> Tournament::run(const Heat& heat)
{
    std::vector<Entry> entries = heat.entries;
    for (Entry& entry : entries) {
        entry.turn.laps = min_laps;
        for (int round = 0; round < practice_rounds; ++round)
            play(*heat.workload, entry);
    }

    // Every other round runs backwards, so that neither drift nor a predecessor favours anyone.
    std::vector<std::vector<Timing>> timings(entries.size());
    for (std::uint64_t round = 0; round < options_.rounds; ++round) {
        for (std::size_t step = 0; step < entries.size(); ++step) {
            const std::size_t index = round % 2 == 0 ? step : entries.size() - 1 - step;
            timings[index].push_back(play(*heat.workload, entries[index]));
        }
    }

    std::vector<Result> results;
    for (std::size_t index = 0; index < entries.size(); ++index) {
        results.push_back(summarize(*heat.workload, entries[index], timings[index]));
        if (const auto baseline = entries[index].baseline)
            results.back().speedup =
                compare(timings[index], timings[*baseline], entries[*baseline].contestant);
    }
    return results;
}

// Also sets the length of the entry's next turn, from the pace of this one.
Timing Tournament::play(const Workload& workload, Entry& entry)
{
    Turn& turn = entry.turn;
    turn.seed = derive_seed(0, turns_played_++);
    try {
        const Timing timing = pairs_[entry.contestant].play(turn);
        turn.laps = laps_to_fill(options_.turn_time, turn, timing);
        return timing;
    } catch (const Failure& failure) {
        throw failure.about(entry_name(options_.contestants[entry.contestant], turn) + ": " +
                            format_size(turn.size) + ' ' + std::string(workload.name));
    }
}

} // namespace weft::bench
