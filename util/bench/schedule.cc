#include "schedule.h"

namespace weft::bench {
namespace {

// A full window of large messages would make a turn long, and gain nothing.
constexpr std::uint64_t max_bytes_in_flight = 16 << 20;

Turn plain_turn(const Options& options, Pattern pattern, std::uint64_t size)
{
    if (pattern == Pattern::fetch_add)
        return {.pattern = pattern, .size = size};
    Turn turn{
        .pattern = pattern, .size = size, .header = options.header, .check_all = options.check_all};
    if (pattern != Pattern::ping_pong) {
        const std::uint64_t fitting = max_bytes_in_flight / std::max<std::uint64_t>(size, 1);
        turn.window = std::clamp<std::uint64_t>(fitting, 1, options.window);
    }
    return turn;
}

// Each depth is compared with the contestant's own empty queue, which is the latest entry.
void add_depths(std::vector<Entry>& entries, const Options& options)
{
    const std::size_t empty = entries.size() - 1;
    const auto add = [&](Queue queue, std::uint64_t depth) {
        Entry deep = entries[empty];
        deep.turn.queue = queue;
        deep.turn.depth = depth;
        deep.baseline = empty;
        if (options.contestants[deep.contestant].can_play(deep.turn))
            entries.push_back(deep);
    };
    for (const std::uint64_t depth : options.posted_depths)
        add(Queue::posted, depth);
    for (const std::uint64_t depth : options.unexpected_depths)
        add(Queue::unexpected, depth);
}

std::vector<Entry> entries_for(const Options& options, const Turn& turn)
{
    std::vector<Entry> entries;
    std::optional<std::size_t> baseline;
    for (std::size_t index = 0; index < options.contestants.size(); ++index) {
        const Contestant& contestant = options.contestants[index];
        if (contestant.is_baseline)
            baseline.reset();
        if (!contestant.can_play(turn))
            continue;
        entries.push_back({index, turn, baseline});
        if (contestant.is_baseline)
            baseline = entries.size() - 1;
        if (turn.pattern == Pattern::ping_pong)
            add_depths(entries, options);
    }
    return entries;
}

std::optional<std::size_t> whole_of(const Heat& part, std::span<const Heat> heats)
{
    for (std::size_t index = 0; index < heats.size(); ++index)
        if (heats[index].workload->name == part.workload->share_of &&
            heats[index].entries.front().turn.size == part.entries.front().turn.size)
            return index;
    return std::nullopt;
}

} // namespace

std::vector<Heat> schedule(const Options& options)
{
    std::vector<Heat> heats;
    for (const Workload* workload : options.workloads) {
        const bool by_default = options.sizes.empty() || workload->pattern == Pattern::fetch_add;
        const auto sizes = by_default ? std::vector{workload->default_size} : options.sizes;
        for (const std::uint64_t size : sizes) {
            auto entries = entries_for(options, plain_turn(options, workload->pattern, size));
            if (!entries.empty())
                heats.push_back({workload, std::move(entries)});
        }
    }
    if (heats.empty())
        throw Failure(Status::usage, "the floors named apply to none of these tests and sizes");
    for (Heat& heat : heats)
        heat.whole = whole_of(heat, heats);
    return heats;
}

std::string entry_name(const Contestant& contestant, const Turn& turn)
{
    if (turn.queue == Queue::empty)
        return contestant.label;
    return contestant.label + " behind " + std::to_string(turn.depth) + ' ' +
           std::string(name_of(turn.queue));
}

} // namespace weft::bench
