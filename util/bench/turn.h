// A turn: one short, timed burst of work by a pair of processes.
#pragma once

#include <algorithm>
#include <cstdint>
#include <tuple>

namespace weft::bench {

// The leader sends first and holds the stopwatch.
enum class Role : std::uint8_t { leader, follower };

// What one lap is: a round trip, a window of messages and its acknowledgement, a window of writes
// or of reads, or one atomic addition.
enum class Pattern : std::uint8_t { ping_pong, stream, put, get, fetch_add, last = fetch_add };

// Each has its own endpoint, so that asking for one cannot change how a provider does another.
enum class Capability : std::uint8_t { messages, rma, atomics, last = atomics };

constexpr Capability capability_for(Pattern pattern)
{
    if (pattern == Pattern::put || pattern == Pattern::get)
        return Capability::rma;
    return pattern == Pattern::fetch_add ? Capability::atomics : Capability::messages;
}

// What waits in the matching queues while the turn is timed.
enum class Queue : std::uint8_t { empty, posted, unexpected, last = unexpected };

inline constexpr std::uint64_t max_size = 1 << 30;
inline constexpr std::uint64_t max_header = 1 << 16;
inline constexpr std::uint64_t max_window = 1024;
inline constexpr std::uint64_t max_depth = 1'000'000;
inline constexpr std::uint64_t max_laps = 1 << 20;

struct Turn {
    Pattern pattern = Pattern::ping_pong;
    std::uint64_t size = 0;   // Payload bytes.
    std::uint64_t header = 0; // Bytes in a buffer of their own, ahead of the payload.
    std::uint64_t window = 1; // Messages or operations in flight.
    Queue queue = Queue::empty;
    std::uint64_t depth = 0;
    std::uint64_t laps = 1; // Those that are timed.
    std::uint64_t seed = 0; // Of the payloads.
    bool check_all = false;

    auto fields()
    {
        return std::tie(pattern, size, header, window, queue, depth, laps, seed, check_all);
    }

    [[nodiscard]] bool within_limits() const
    {
        return size <= max_size && header <= max_header && depth <= max_depth &&
               window == std::clamp<std::uint64_t>(window, 1, max_window) &&
               laps == std::clamp<std::uint64_t>(laps, 1, max_laps);
    }

    [[nodiscard]] std::uint64_t message_bytes() const { return header + size; }
    [[nodiscard]] std::uint64_t messages_per_lap() const
    {
        return pattern == Pattern::ping_pong ? 2 : window;
    }

    // The first lap also waits for the partner to wake, so even the shortest warm-up has two.
    [[nodiscard]] std::uint64_t laps_with_warm_up() const { return laps + laps / 4 + 2; }
};

// What a turn took, in nanoseconds for each message or operation.
struct Timing {
    double median_ns = 0;
    double p99_ns = 0;

    auto fields() { return std::tie(median_ns, p99_ns); }
};

} // namespace weft::bench
