// The things that can be measured. A new one is a row here and, for a new Pattern, a loop in
// fabric_player.cc.
#pragma once

#include "turn.h"

#include <array>
#include <string_view>

namespace weft::bench {

struct Workload {
    std::string_view name;
    Pattern pattern;
    std::uint64_t default_size;
    std::string_view unit;
    double (*figure)(double ns_per_message, double message_bytes); // In that unit.
};

inline constexpr auto workloads = std::to_array<Workload>({
    {"latency", Pattern::ping_pong, 8, "ns", [](double ns, double) { return ns; }},
    {"rate", Pattern::stream, 8, "M/s", [](double ns, double) { return 1000 / ns; }},
    {"bandwidth", Pattern::stream, 1 << 20, "GB/s",
     [](double ns, double bytes) { return bytes / ns; }},
});

} // namespace weft::bench
