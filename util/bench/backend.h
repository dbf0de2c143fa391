// One side of a contestant: what a worker process measures.
#pragma once

#include "turn.h"

#include <array>
#include <functional>
#include <memory>
#include <string>

namespace weft::bench {

enum class Threading : std::uint8_t { domain, completion, safe, last = safe };

inline constexpr std::array<std::string_view, 3> threading_names{"domain", "completion", "safe"};

// How receives select messages: by tag under an ignore mask, by the whole tag, or in order.
enum class Matching : std::uint8_t { masked, exact, untagged, last = untagged };

// Room for the largest message in each direction, and as much again for the rest.
inline constexpr std::uint64_t max_memory = 3 * max_size;

// What a backend must know before its first turn.
struct Setup {
    Threading threading = Threading::domain;
    Matching matching = Matching::masked;
    bool two_iovecs = false;
    std::uint64_t memory_bytes = 0; // For the most demanding turn.
    bool on_device = false;

    auto fields() { return std::tie(threading, matching, two_iovecs, memory_bytes, on_device); }
};

// What a backend turned out to be. A floor or a job leaves it empty.
struct Identity {
    std::string provider; // With any layers, such as "tcp;ofi_rxm".
    std::string domain;
    std::uint64_t inject_size = 0;
    std::string address; // As fi_getname gave it.
    std::string device;  // The name of the one that holds the payloads, if any does.

    auto fields() { return std::tie(provider, domain, inject_size, address, device); }
};

// Asks a backend for a further endpoint.
struct Extension {
    Capability capability = Capability::rma;
    std::uint64_t peers = 0;        // Made up or silent, and inserted ahead of the partner.
    std::uint64_t memory_bytes = 0; // With rma or atomics, the partner may work on it.

    [[nodiscard]] EndpointKind kind() const { return {capability, peers}; }
    auto fields() { return std::tie(capability, peers, memory_bytes); }
};

// How to reach that endpoint and its memory.
struct Access {
    bool offered = false; // If not, the provider lacks the capability.
    std::string address;
    std::uint64_t key = 0;
    std::uint64_t start = 0; // What an operation calls the memory's first byte.

    auto fields() { return std::tie(offered, address, key, start); }
};

class Backend {
public:
    virtual ~Backend() = default;

    [[nodiscard]] virtual Identity identity() const { return {}; }
    virtual void connect(const Identity& /*partner*/) {}

    virtual Access extend(const Extension& /*extension*/) { return {}; }
    virtual void import_access(EndpointKind /*kind*/, const Access& /*partner*/) {}

    // Only the leader's timing means anything.
    virtual Timing run_turn(const Turn& turn) = 0;

    // Moves whatever the partner still needs in order to finish its turn.
    virtual void progress() {}
};

// Runs in the worker, so that the process that forks it never touches libfabric.
using BackendFactory = std::function<std::unique_ptr<Backend>(Role, const Setup&)>;

} // namespace weft::bench
