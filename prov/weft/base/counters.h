// An endpoint's counters, kept for each link and peer in a page that other processes can map.
#pragma once

#include <weft/page.h>

#include <algorithm>
#include <span>

namespace weft {

// A link's place in link/registry.cc. Only the two that FI_WEFT_LINKS cannot rule out have names.
enum class LinkId : std::uint8_t { self = 0, udp = 4 };
// By id. fi_prov_ini fills it from the registry, so that a new link needs no change here.
inline constinit std::span<const std::string_view> link_names;

constexpr std::size_t index_of(LinkId link)
{
    return static_cast<std::size_t>(link);
}

inline std::string_view name_of(LinkId link)
{
    return link_names[index_of(link)];
}

using LinkMask = std::uint8_t;
constexpr LinkMask mask_of(LinkId link)
{
    return index_of(link) < 8 ? 1U << index_of(link) : 0;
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
    unexpected_bytes,
    dequeued,
    dequeued_bytes,
    single_copy_bytes,
    wake_ups,
    subflows,
    access_errors,
};
inline constexpr auto counter_names = std::to_array<std::string_view>({"peers",
                                                                       "messages_sent",
                                                                       "bytes_sent",
                                                                       "messages_received",
                                                                       "bytes_received",
                                                                       "unexpected",
                                                                       "rendezvous",
                                                                       "stalls",
                                                                       "writes",
                                                                       "undelivered",
                                                                       "failures",
                                                                       "strangers",
                                                                       "rma_writes",
                                                                       "rma_reads",
                                                                       "atomics",
                                                                       "rma_bytes",
                                                                       "served",
                                                                       "denied",
                                                                       "reconnects",
                                                                       "work_requests",
                                                                       "inlined",
                                                                       "copied_bytes",
                                                                       "rdma_bytes",
                                                                       "registrations",
                                                                       "direct_accesses",
                                                                       "unexpected_bytes",
                                                                       "dequeued",
                                                                       "dequeued_bytes",
                                                                       "single_copy_bytes",
                                                                       "wake_ups",
                                                                       "subflows",
                                                                       "access_errors"});
static_assert(counter_names.size() == static_cast<std::size_t>(Counter::access_errors) + 1);

static_assert(counter_names.size() <= page::most_counters);

// Written only under the progress lock, so no addition needs to be atomic.
using LinkCounters = page::Counters;

// A link's total. Read from outside the endpoint's lock, it holds only if the page's generation
// says so.
inline std::uint64_t total_in(const page::Page& page, LinkId link, Counter counter)
{
    const auto read = [](const auto& word) { return __atomic_load_n(&word, __ATOMIC_ACQUIRE); };
    const auto index = static_cast<std::size_t>(counter);
    const std::size_t count = std::min<std::size_t>(read(page.header.row_count), page::most_rows);
    std::uint64_t total = read(page.header.links[static_cast<std::size_t>(link)].values[index]);
    for (const page::Row& row : std::span{page.rows}.first(count)) {
        if (read(row.link) == static_cast<std::uint8_t>(link))
            total += read(row.counters.values[index]);
    }
    return total;
}

} // namespace weft
