#include "runner.h"

#include "arena.h"
#include "fabric_backend.h"
#include "payload.h"
#include "statistics.h"

namespace weft::bench {
namespace {

// Unrecorded turns, in which connections are made and the number of laps settles.
constexpr int calibration_rounds = 3;
constexpr std::uint64_t min_laps = 3;
// From here on, a turn that is too long already will not get shorter by being repeated.
constexpr std::uint64_t slow_size = 1 << 18;

// For each endpoint that is used, that of its most demanding turn.
std::map<EndpointKind, std::uint64_t> most_memory(std::span<const TestCase> cases)
{
    std::map<EndpointKind, std::uint64_t> most;
    for (const TestCase& test_case : cases) {
        for (const Entry& entry : test_case.entries) {
            std::uint64_t& bytes = most[entry.turn.endpoint_kind()];
            bytes = std::max(bytes, memory_for(entry.turn));
        }
    }
    return most;
}

std::uint64_t laps_to_fill(Duration time, const Turn& turn, const Timing& pace)
{
    const double lap_ns = pace.median_ns * static_cast<double>(turn.messages_per_lap());
    const double laps = static_cast<double>(time.count()) / lap_ns;
    return static_cast<std::uint64_t>(std::clamp<double>(laps, min_laps, max_laps));
}

// The machine drifts between rounds, so only turns of the same round are compared.
Ratio compare(std::span<const Timing> own, std::span<const Timing> base)
{
    std::vector<double> ratios;
    ratios.reserve(own.size());
    for (std::size_t round = 0; round < own.size(); ++round)
        ratios.push_back(base[round].median_ns / own[round].median_ns);
    return {median(ratios), quantile(ratios, 0.25), quantile(ratios, 0.75)};
}

Result summarize(const Workload& workload, const Entry& entry, std::span<const Timing> timings)
{
    const auto bytes = static_cast<double>(entry.turn.message_bytes());
    std::vector<double> medians;
    std::vector<double> tails;
    std::vector<double> resident_bytes;
    for (const Timing& timing : timings) {
        medians.push_back(workload.figure(timing.median_ns, bytes));
        tails.push_back(workload.figure(timing.p99_ns, bytes));
        resident_bytes.push_back(timing.resident_bytes);
    }
    return {.workload = &workload,
            .contestant = entry.contestant,
            .turn = entry.turn,
            .median = median(medians),
            .p99 = median(tails),
            .resident_bytes = median(resident_bytes),
            .rounds = medians};
}

} // namespace

template <typename Action>
void Runner::for_each_contestant(Action action)
{
    for (std::size_t index = 0; index < options_.contestants.size(); ++index) {
        try {
            action(index);
        } catch (const Failure& failure) {
            throw failure.about(options_.contestants[index].label);
        }
    }
}

Runner::Runner(const Options& options, std::span<const TestCase> cases)
    : options_(options), cases_(cases)
{
    // The endpoint for messages settles which provider is meant, so it opens even if unused.
    auto memory = most_memory(cases);
    Setup setup{options.threading, options.matching, options.header > 0,
                std::max<std::uint64_t>(memory[{Capability::messages, 0}], page_bytes)};
    setup.on_device = options.on_device;
    for_each_contestant([&](std::size_t index) { pairs_.emplace_back(options, index); });
    for_each_contestant([&](std::size_t index) {
        setup.threading = options.contestants[index].threading.value_or(options.threading);
        identities_.push_back(pairs_[index].open(setup));
    });
    for (const auto& [kind, bytes] : memory)
        if (kind.first != Capability::messages)
            extend({kind.first, kind.second, bytes});

    std::uint64_t entry_count = 0;
    for (const TestCase& test_case : cases)
        entry_count += std::ranges::count_if(test_case.entries,
                                             [&](const Entry& entry) { return !lacks(entry); });
    progress_.emplace(entry_count * options.rounds);
}

void Runner::extend(const Extension& extension)
{
    for_each_contestant([&](std::size_t index) {
        if (!pairs_[index].extend(extension))
            lacking_.emplace(index, extension.capability);
    });
}

bool Runner::lacks(const Entry& entry) const
{
    return lacking_.contains({entry.contestant, capability_for(entry.turn.pattern)});
}

void Runner::close()
{
    for_each_contestant([&](std::size_t index) { pairs_[index].close(); });
}

std::vector<Result> Runner::run(std::size_t index)
{
    const TestCase& test_case = cases_[index];
    const std::size_t whole = test_case.whole.value_or(index);
    if (finished_.insert(whole).second)
        run_together(whole);

    std::vector<Result> results;
    for (const Entry& entry : test_case.entries) {
        if (lacks(entry)) {
            results.push_back({test_case.workload, entry.contestant, entry.turn, true});
            continue;
        }
        const std::vector<Timing>& timings = timings_.at(&entry);
        Result& result = results.emplace_back(summarize(*test_case.workload, entry, timings));
        if (entry.baseline && !lacks(test_case.entries[*entry.baseline])) {
            const Entry& baseline = test_case.entries[*entry.baseline];
            result.speedup = {baseline.contestant, compare(timings, timings_.at(&baseline))};
        }
        if (test_case.whole) {
            const Entry& own =
                *std::ranges::find(cases_[whole].entries, entry.contestant, &Entry::contestant);
            result.share = compare(timings, timings_.at(&own));
        }
    }
    return results;
}

// Runs that test case, and in the same rounds those that are given as a share of it.
void Runner::run_together(std::size_t whole)
{
    struct Series {
        const Workload* workload;
        Entry entry; // A copy, whose laps follow its pace.
        std::vector<Timing>* timings;
    };
    std::vector<Series> all_series;
    for (std::size_t index = 0; index < cases_.size(); ++index)
        for (const Entry& entry : cases_[index].entries)
            if (cases_[index].whole.value_or(index) == whole && !lacks(entry))
                all_series.push_back({cases_[index].workload, entry, &timings_[&entry]});

    for (Series& series : all_series) {
        if (is_insertion(series.entry.turn.pattern))
            continue; // It has no laps, and may take seconds.
        series.entry.turn.laps = min_laps;
        for (int round = 0; round < calibration_rounds; ++round) {
            run_turn(*series.workload, series.entry);
            if (series.entry.turn.laps == min_laps && series.entry.turn.size >= slow_size)
                break;
        }
    }

    // Every other round runs backwards, so that neither drift nor a predecessor favours anyone.
    for (std::uint64_t round = 0; round < options_.rounds; ++round) {
        for (std::size_t step = 0; step < all_series.size(); ++step) {
            Series& series = all_series[round % 2 == 0 ? step : all_series.size() - 1 - step];
            series.timings->push_back(run_turn(*series.workload, series.entry));
            progress_->advance(std::string(series.workload->name) + ", " +
                               size_name(series.entry.turn));
        }
    }
    progress_->clear();
}

// Also sets the length of the entry's next turn, from the pace of this one.
Timing Runner::run_turn(const Workload& workload, Entry& entry)
{
    Turn& turn = entry.turn;
    turn.seed = derive_seed(0, turns_run_++);
    try {
        const Timing timing = pairs_[entry.contestant].run_turn(turn);
        turn.laps = laps_to_fill(options_.turn_time, turn, timing);
        return timing;
    } catch (const Failure& failure) {
        throw failure.about(entry_name(options_.contestants[entry.contestant], turn) + ": " +
                            size_name(turn) + ' ' + std::string(workload.name));
    }
}

} // namespace weft::bench
