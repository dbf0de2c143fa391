#include "schedule.h"

namespace weft::bench {
namespace {

// A full window of large messages would make a turn long, and gain nothing.
constexpr std::uint64_t max_bytes_in_flight = 16 << 20;

Turn plain_turn(const Options& options, Pattern pattern, std::uint64_t size)
{
    if (pattern == Pattern::strided && size > max_strided_size)
        throw Failure(Status::usage, "strided takes sizes up to " + format_size(max_strided_size));
    if (is_collective(pattern) && size > max_collective_size)
        throw Failure(Status::usage,
                      "collectives take sizes up to " + format_size(max_collective_size));
    // Neither side of a collective is ever just waiting, so reading the clock would add to it.
    if (is_collective(pattern))
        return {.pattern = pattern, .size = size, .window = size <= 4096 ? 16U : 1U};
    if (is_atomic(pattern) || pattern == Pattern::strided)
        return {.pattern = pattern, .size = size};
    if (is_insertion(pattern))
        return {.pattern = pattern, .peers = size};
    Turn turn{
        .pattern = pattern, .size = size, .header = options.header, .buffers = options.buffers};
    if (!is_round_trip(pattern) && pattern != Pattern::exchange) {
        const std::uint64_t fitting = max_bytes_in_flight / std::max<std::uint64_t>(size, 1);
        turn.window = std::clamp<std::uint64_t>(fitting, 1, options.window);
    }
    return turn;
}

// What is compared with the same contestant's plain turn.
std::vector<Turn> variants_of(const Turn& plain, const Options& options)
{
    std::vector<Turn> variants;
    const auto add_depths = [&](Queue queue, std::span<const std::uint64_t> depths) {
        for (const std::uint64_t depth : depths) {
            variants.emplace_back(plain).queue = queue;
            variants.back().depth = depth;
        }
    };
    if (plain.pattern == Pattern::ping_pong) {
        add_depths(Queue::posted, options.posted_depths);
        add_depths(Queue::unexpected, options.unexpected_depths);
    } else if (plain.pattern == Pattern::crowd || plain.pattern == Pattern::silent) {
        for (const std::uint64_t peers :
             plain.pattern == Pattern::crowd ? options.crowds : options.silent_counts)
            variants.emplace_back(plain).peers = peers;
    } else if (plain.pattern == Pattern::contexts) {
        variants.emplace_back(plain).threads = max_threads;
    }
    return variants;
}

std::vector<std::uint64_t> sizes_for(const Workload& workload, const Options& options)
{
    if (is_insertion(workload.pattern))
        return options.crowds;
    const bool by_default = options.sizes.empty() || is_atomic(workload.pattern) ||
                            workload.pattern == Pattern::barrier;
    return by_default ? std::vector{workload.default_size} : options.sizes;
}

std::vector<Entry> entries_for(const Options& options, const Turn& turn)
{
    std::vector<Entry> entries;
    std::optional<std::size_t> baseline;
    for (std::size_t index = 0; index < options.contestants.size(); ++index) {
        const Contestant& contestant = options.contestants[index];
        if (contestant.is_baseline)
            baseline.reset();
        if (!contestant.can_run(turn))
            continue;
        const std::size_t plain = entries.size();
        entries.push_back({index, turn, baseline});
        if (contestant.is_baseline)
            baseline = plain;
        for (const Turn& variant : variants_of(turn, options))
            if (contestant.can_run(variant))
                entries.push_back({index, variant, plain});
    }
    return entries;
}

std::optional<std::size_t> whole_of(const TestCase& part, std::span<const TestCase> cases)
{
    for (std::size_t index = 0; index < cases.size(); ++index)
        if (cases[index].workload->name == part.workload->share_of &&
            cases[index].entries.front().turn.size == part.entries.front().turn.size)
            return index;
    return std::nullopt;
}

} // namespace

std::vector<TestCase> schedule(const Options& options)
{
    std::vector<TestCase> cases;
    for (const Workload* workload : options.workloads) {
        for (const std::uint64_t size : sizes_for(*workload, options)) {
            auto entries = entries_for(options, plain_turn(options, workload->pattern, size));
            if (!entries.empty())
                cases.push_back({workload, std::move(entries)});
        }
    }
    if (cases.empty())
        throw Failure(Status::usage,
                      "the floors and jobs named apply to none of these tests and sizes");
    for (TestCase& test_case : cases)
        test_case.whole = whole_of(test_case, cases);
    return cases;
}

std::string entry_name(const Contestant& contestant, const Turn& turn)
{
    if (turn.threads > 1)
        return contestant.label + " on " + std::to_string(turn.threads) + " threads";
    if (turn.pattern == Pattern::crowd && turn.peers > 0)
        return contestant.label + " behind " + std::to_string(turn.peers) + " peers";
    if (turn.pattern == Pattern::silent && turn.peers > 0)
        return contestant.label + " beside " + std::to_string(turn.peers) + " silent peers";
    if (turn.queue == Queue::empty)
        return contestant.label;
    return contestant.label + " behind " + std::to_string(turn.depth) + ' ' +
           std::string(name_of(turn.queue));
}

std::string size_name(const Turn& turn)
{
    return is_insertion(turn.pattern) ? std::to_string(turn.peers) : format_size(turn.size);
}

} // namespace weft::bench
