// The things that can be measured. A new one is a row here and, for a new Pattern, a loop in
// message_loops.h or another file that fabric_backend.cc calls.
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
    std::string_view share_of = {}; // The workload that it is also given as a share of.
};

constexpr double nanoseconds(double ns, double /*bytes*/)
{
    return ns;
}

constexpr double millions_per_second(double ns, double /*bytes*/)
{
    return 1000 / ns;
}

constexpr double gigabytes_per_second(double ns, double bytes)
{
    return bytes / ns;
}

inline constexpr auto workloads = std::to_array<Workload>({
    {"latency", Pattern::ping_pong, 8, "ns", nanoseconds},
    {"rate", Pattern::stream, 8, "M/s", millions_per_second},
    {"bandwidth", Pattern::stream, 1 << 20, "GB/s", gigabytes_per_second},
    {"exchange", Pattern::exchange, 8, "ns", nanoseconds},
    {"duplex", Pattern::duplex, 1 << 20, "GB/s", gigabytes_per_second},
    {"put", Pattern::put, 1 << 20, "GB/s", gigabytes_per_second, "bandwidth"},
    {"get", Pattern::get, 1 << 20, "GB/s", gigabytes_per_second, "bandwidth"},
    {"fetch-add", Pattern::fetch_add, 8, "ns", nanoseconds},
    {"passive", Pattern::passive, 8, "ns", nanoseconds},
    {"insert", Pattern::insert, 0, "ns", nanoseconds},
    {"insertsym", Pattern::insert_range, 0, "ns", nanoseconds},
    {"crowd", Pattern::crowd, 8, "ns", nanoseconds},
    {"silent", Pattern::silent, 8, "ns", nanoseconds},
    {"contexts", Pattern::contexts, 8, "M/s", millions_per_second},
    {"strided", Pattern::strided, 1 << 16, "ns", nanoseconds},
    {"barrier", Pattern::barrier, 0, "ns", nanoseconds},
    {"broadcast", Pattern::broadcast, 8, "ns", nanoseconds},
    {"allreduce", Pattern::allreduce, 8, "ns", nanoseconds},
    {"allgather", Pattern::allgather, 8, "ns", nanoseconds},
    {"alltoall", Pattern::alltoall, 8, "ns", nanoseconds},
});

} // namespace weft::bench
