#include "tournament.h"

#include "arena.h"
#include "fabric_player.h"
#include "payload.h"
#include "statistics.h"

namespace weft::bench {
namespace {

// Unrecorded turns, in which connections are made and the number of laps settles.
constexpr int practice_rounds = 3;
constexpr std::uint64_t min_laps = 3;
// From here on, a turn that is too long already is not so for want of practice.
constexpr std::uint64_t slow_size = 1 << 18;

// For each endpoint that is used, that of its most demanding turn.
std::map<EndpointKind, std::uint64_t> most_memory(std::span<const Heat> heats)
{
    std::map<EndpointKind, std::uint64_t> most;
    for (const Heat& heat : heats) {
        for (const Entry& entry : heat.entries) {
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

Tournament::Tournament(const Options& options, std::span<const Heat> heats)
    : options_(options), heats_(heats)
{
    // The endpoint for messages settles which provider is meant, so it opens even if unused.
    auto memory = most_memory(heats);
    Setup setup{options.threading, options.matching, options.header > 0,
                std::max<std::uint64_t>(memory[{Capability::messages, 0}], page_bytes)};
    for_each_contestant([&](std::size_t index) { pairs_.emplace_back(options, index); });
    for_each_contestant([&](std::size_t index) {
        setup.threading = options.contestants[index].threading.value_or(options.threading);
        identities_.push_back(pairs_[index].open(setup));
    });
    for (const auto& [kind, bytes] : memory)
        if (kind.first != Capability::messages)
            extend({kind.first, kind.second, bytes});

    std::uint64_t playing = 0;
    for (const Heat& heat : heats)
        playing +=
            std::ranges::count_if(heat.entries, [&](const Entry& entry) { return !lacks(entry); });
    progress_.emplace(playing * options.rounds);
}

void Tournament::extend(const Extension& extension)
{
    for_each_contestant([&](std::size_t index) {
        if (!pairs_[index].extend(extension))
            lacking_.emplace(index, extension.capability);
    });
}

bool Tournament::lacks(const Entry& entry) const
{
    return lacking_.contains({entry.contestant, capability_for(entry.turn.pattern)});
}

void Tournament::close()
{
    for_each_contestant([&](std::size_t index) { pairs_[index].close(); });
}

std::vector<Result> Tournament::run(std::size_t index)
{
    const Heat& heat = heats_[index];
    const std::size_t whole = heat.whole.value_or(index);
    if (played_.insert(whole).second)
        play_together(whole);

    std::vector<Result> results;
    for (const Entry& entry : heat.entries) {
        if (lacks(entry)) {
            results.push_back({heat.workload, entry.contestant, entry.turn, true});
            continue;
        }
        const std::vector<Timing>& timings = timings_.at(&entry);
        Result& result = results.emplace_back(summarize(*heat.workload, entry, timings));
        if (entry.baseline && !lacks(heat.entries[*entry.baseline])) {
            const Entry& baseline = heat.entries[*entry.baseline];
            result.speedup = {baseline.contestant, compare(timings, timings_.at(&baseline))};
        }
        if (heat.whole) {
            const Entry& own =
                *std::ranges::find(heats_[whole].entries, entry.contestant, &Entry::contestant);
            result.share = compare(timings, timings_.at(&own));
        }
    }
    return results;
}

// Plays that heat, and in the same rounds those that are given as a share of it.
void Tournament::play_together(std::size_t whole)
{
    struct Lane {
        const Workload* workload;
        Entry entry; // A copy, whose laps follow its pace.
        std::vector<Timing>* timings;
    };
    std::vector<Lane> lanes;
    for (std::size_t index = 0; index < heats_.size(); ++index)
        for (const Entry& entry : heats_[index].entries)
            if (heats_[index].whole.value_or(index) == whole && !lacks(entry))
                lanes.push_back({heats_[index].workload, entry, &timings_[&entry]});

    for (Lane& lane : lanes) {
        if (is_insertion(lane.entry.turn.pattern))
            continue; // It has no laps, and may take seconds.
        lane.entry.turn.laps = min_laps;
        for (int round = 0; round < practice_rounds; ++round) {
            play(*lane.workload, lane.entry);
            if (lane.entry.turn.laps == min_laps && lane.entry.turn.size >= slow_size)
                break;
        }
    }

    // Every other round runs backwards, so that neither drift nor a predecessor favours anyone.
    for (std::uint64_t round = 0; round < options_.rounds; ++round) {
        for (std::size_t step = 0; step < lanes.size(); ++step) {
            Lane& lane = lanes[round % 2 == 0 ? step : lanes.size() - 1 - step];
            lane.timings->push_back(play(*lane.workload, lane.entry));
            progress_->advance(std::string(lane.workload->name) + ", " +
                               size_name(lane.entry.turn));
        }
    }
    progress_->clear();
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
                            size_name(turn) + ' ' + std::string(workload.name));
    }
}

} // namespace weft::bench
