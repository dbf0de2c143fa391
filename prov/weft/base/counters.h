// An endpoint's counters, kept for each link in a page that other processes can map.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <string_view>

namespace weft {

enum class LinkKind : std::uint8_t { self, shm, tcp, verbs, udp };
inline constexpr std::array<std::string_view, 5> link_names{"self", "shm", "tcp", "verbs", "udp"};

constexpr std::string_view name_of(LinkKind link)
{
    return link_names[static_cast<std::size_t>(link)];
}

// The order is part of the page's format: add at the end.
enum class Counter : std::uint8_t {
    peers,
    messages_sent,
    bytes_sent,
    messages_received,
    bytes_received,
    unexpected,
    rendezvous,
    stalls,
    writes,
    undelivered,
    failures,
    strangers,
    rma_writes,
    rma_reads,
    atomics,
    rma_bytes,
    served,
    denied,
    reconnects,
    work_requests,
    inlined,
    copied_bytes,
    rdma_bytes,
    registrations,
    direct_accesses,
};
inline constexpr auto counter_names = std::to_array<std::string_view>(
    {"peers",          "messages_sent", "bytes_sent", "messages_received",
     "bytes_received", "unexpected",    "rendezvous", "stalls",
     "writes",         "undelivered",   "failures",   "strangers",
     "rma_writes",     "rma_reads",     "atomics",    "rma_bytes",
     "served",         "denied",        "reconnects", "work_requests",
     "inlined",        "copied_bytes",  "rdma_bytes", "registrations",
     "direct_accesses"});
static_assert(counter_names.size() == static_cast<std::size_t>(Counter::direct_accesses) + 1);

// Written only under the progress lock, so no addition needs to be atomic.
struct LinkCounters {
    std::array<std::uint64_t, 32> values{};

    std::uint64_t& operator[](Counter which) { return values[static_cast<std::size_t>(which)]; }
    std::uint64_t operator[](Counter which) const
    {
        return values[static_cast<std::size_t>(which)];
    }
};

// Lives in a memfd of this name for as long as its endpoint is open.
inline constexpr const char* counters_file_name = "weft-counters";

struct CountersPage {
    static constexpr std::uint32_t current_version = 1;

    std::array<char, 4> magic{'w', 'e', 'f', 't'};
    std::uint32_t version = current_version;
    std::uint32_t link_count = link_names.size();
    std::uint32_t counter_count = counter_names.size();
    std::uint64_t endpoint_id = 0;
    std::uint32_t context = 0; // of a scalable endpoint
    alignas(64) std::array<LinkCounters, link_names.size()> links{};

    LinkCounters& operator[](LinkKind link) { return links[static_cast<std::size_t>(link)]; }
    const LinkCounters& operator[](LinkKind link) const
    {
        return links[static_cast<std::size_t>(link)];
    }
};

} // namespace weft
