// The command line, checked.
#pragma once

#include "cli/socket.h"
#include "contestant.h"
#include "cpus.h"
#include "workload.h"

#include <optional>

namespace weft::bench {

struct Options {
    std::vector<Contestant> contestants;

    std::vector<const Workload*> workloads;
    std::vector<std::uint64_t> sizes; // If empty, each workload's default.
    std::uint64_t header = 0;
    std::uint64_t window = 64;
    std::vector<std::uint64_t> posted_depths;
    std::vector<std::uint64_t> unexpected_depths;
    std::vector<std::uint64_t> crowds{300'000};
    std::vector<std::uint64_t> silent_counts{256};
    Matching matching = Matching::masked;
    Threading threading = Threading::domain;
    Buffers buffers = Buffers::reused;
    bool on_device = false;

    std::uint64_t rounds = 21;
    Duration turn_time = std::chrono::milliseconds(5);
    Duration timeout = std::chrono::seconds(30);
    Cpus cpus;

    std::optional<HostPort> listen;
    std::optional<HostPort> connect;
    std::optional<std::string> source;
    bool json = false;
    bool csv = false;
    std::optional<std::string> plot;

    // What a client and its server must agree on.
    [[nodiscard]] std::string providers() const;
};

// In the order of their enums.
inline constexpr std::array<std::string_view, 3> matching_names{"masked", "exact", "untagged"};
inline constexpr std::array<std::string_view, 3> queue_names{"empty", "posted", "unexpected"};

constexpr std::string_view name_of(Matching matching)
{
    return matching_names[static_cast<std::size_t>(matching)];
}
constexpr std::string_view name_of(Threading threading)
{
    return threading_names[static_cast<std::size_t>(threading)];
}
constexpr std::string_view name_of(Queue queue)
{
    return queue_names[static_cast<std::size_t>(queue)];
}

// Returns nothing if it has answered --help or --version. Throws a usage Failure.
std::optional<Options> parse_options(int argc, const char* const* argv);

} // namespace weft::bench
