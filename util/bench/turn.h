// A turn: one short, timed burst of work by a pair of processes.
#pragma once

#include <algorithm>
#include <cstdint>
#include <tuple>
#include <utility>

namespace weft::bench {

// The leader sends first and holds the stopwatch.
enum class Role : std::uint8_t { leader, follower };

constexpr Role partner_of(Role role)
{
    return role == Role::leader ? Role::follower : Role::leader;
}

// What one lap is.
enum class Pattern : std::uint8_t {
    ping_pong,    // A round trip.
    stream,       // A window of messages and its acknowledgement.
    exchange,     // A message each way at once.
    duplex,       // A window of messages each way at once.
    put,          // A window of writes.
    get,          // A window of reads.
    fetch_add,    // One atomic addition.
    passive,      // The same, while the follower computes.
    crowd,        // A round trip to a peer that was inserted after a crowd.
    silent,       // A round trip between endpoints that have other peers, connected and silent.
    insert,       // A crowd goes into an address vector, as a list.
    insert_range, // The same, as a range.
    contexts,     // A window of messages from each thread to itself.
    strided,      // A round trip of some columns of a matrix.
    barrier,      // Each from here on is one collective.
    broadcast,
    allreduce,
    allgather,
    alltoall,
    last = alltoall
};

constexpr bool is_round_trip(Pattern pattern)
{
    return pattern == Pattern::ping_pong || pattern == Pattern::crowd ||
           pattern == Pattern::silent || pattern == Pattern::strided;
}

constexpr bool is_two_way(Pattern pattern)
{
    return pattern == Pattern::exchange || pattern == Pattern::duplex;
}

constexpr bool is_collective(Pattern pattern)
{
    return pattern >= Pattern::barrier;
}

constexpr bool is_atomic(Pattern pattern)
{
    return pattern == Pattern::fetch_add || pattern == Pattern::passive;
}

constexpr bool is_one_sided(Pattern pattern)
{
    return pattern == Pattern::put || pattern == Pattern::get || is_atomic(pattern);
}

constexpr bool is_insertion(Pattern pattern)
{
    return pattern == Pattern::insert || pattern == Pattern::insert_range;
}

// Whether the leader runs alone, while the follower sleeps.
constexpr bool is_solo(Pattern pattern)
{
    return is_insertion(pattern) || pattern == Pattern::contexts;
}

// Each has its own endpoint, so that asking for one cannot change how a provider does another.
enum class Capability : std::uint8_t {
    messages,
    rma,
    atomics,
    ipv4,   // Addresses that can be made up.
    ranges, // Those, and fi_av_insertsym.
    silent, // Messages, on an endpoint that other peers are connected to.
    contexts,
    layouts, // weft's extension.
    barrier, // Providers offer some collectives, and not others.
    broadcast,
    allreduce,
    allgather,
    alltoall,
    last = alltoall
};

constexpr bool is_collective(Capability capability)
{
    return capability >= Capability::barrier;
}

constexpr Capability capability_for(Pattern pattern)
{
    switch (pattern) {
    case Pattern::put:
    case Pattern::get:
        return Capability::rma;
    case Pattern::fetch_add:
    case Pattern::passive:
        return Capability::atomics;
    case Pattern::crowd:
    case Pattern::insert:
        return Capability::ipv4;
    case Pattern::insert_range:
        return Capability::ranges;
    case Pattern::silent:
        return Capability::silent;
    case Pattern::contexts:
        return Capability::contexts;
    case Pattern::strided:
        return Capability::layouts;
    case Pattern::barrier:
        return Capability::barrier;
    case Pattern::broadcast:
        return Capability::broadcast;
    case Pattern::allreduce:
        return Capability::allreduce;
    case Pattern::allgather:
        return Capability::allgather;
    case Pattern::alltoall:
        return Capability::alltoall;
    default:
        return Capability::messages;
    }
}

// Tells a backend's endpoints apart: by capability, and by the number of made-up or silent peers.
using EndpointKind = std::pair<Capability, std::uint64_t>;

// What waits in the matching queues while the turn is timed.
enum class Queue : std::uint8_t { empty, posted, unexpected, last = unexpected };

enum class Buffers : std::uint8_t {
    reused,  // Untouched while the turn is timed.
    fresh,   // Written before each send, and read after each receive.
    checked, // The same, with contents in which no wrong byte goes unseen.
    last = checked
};

inline constexpr std::uint64_t max_size = 1 << 30;
inline constexpr std::uint64_t max_collective_size = max_size / 2;
inline constexpr std::uint64_t max_strided_size = 1 << 20; // Its matrix is 512 times that.
inline constexpr std::uint64_t max_header = 1 << 16;
inline constexpr std::uint64_t max_window = 1024;
inline constexpr std::uint64_t max_depth = 1'000'000;
inline constexpr std::uint64_t max_peers = 10'000'000;
inline constexpr std::uint64_t max_silent_peers = 1024;
inline constexpr std::uint64_t max_threads = 2;
inline constexpr std::uint64_t max_laps = 1 << 20;

struct Turn {
    Pattern pattern = Pattern::ping_pong;
    std::uint64_t size = 0;   // Payload bytes.
    std::uint64_t header = 0; // Bytes in a buffer of their own, ahead of the payload.
    std::uint64_t window = 1; // Messages or operations in flight.
    Queue queue = Queue::empty;
    std::uint64_t depth = 0;
    std::uint64_t peers = 0; // In the crowd, or silent.
    std::uint64_t threads = 1;
    std::uint64_t laps = 1; // Those that are timed.
    std::uint64_t seed = 0; // Of the payloads.
    Buffers buffers = Buffers::reused;

    auto fields()
    {
        return std::tie(pattern, size, header, window, queue, depth, peers, threads, laps, seed,
                        buffers);
    }

    [[nodiscard]] bool within_limits() const
    {
        return size <= max_size && header <= max_header && depth <= max_depth &&
               peers <= max_peers &&
               threads == std::clamp<std::uint64_t>(threads, 1, max_threads) &&
               window == std::clamp<std::uint64_t>(window, 1, max_window) &&
               laps == std::clamp<std::uint64_t>(laps, 1, max_laps);
    }

    // An insertion brings its own crowd.
    [[nodiscard]] EndpointKind endpoint_kind() const
    {
        return {capability_for(pattern), is_insertion(pattern) ? 0 : peers};
    }

    [[nodiscard]] std::uint64_t message_bytes() const { return header + size; }
    [[nodiscard]] std::uint64_t messages_per_lap() const
    {
        return is_round_trip(pattern) ? 2 : window * threads;
    }

    // The first lap also waits for the partner to wake, so even the shortest warm-up has two.
    [[nodiscard]] std::uint64_t laps_with_warm_up() const { return laps + laps / 4 + 2; }
};

// What a turn took, in nanoseconds for each message, operation or peer.
struct Timing {
    double median_ns = 0;
    double p99_ns = 0;
    double resident_bytes = 0; // For each peer inserted.

    auto fields() { return std::tie(median_ns, p99_ns, resident_bytes); }
};

} // namespace weft::bench
