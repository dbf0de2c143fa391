// What the cases that read the shim's record share.
#pragma once

#include "shim/shim.h"
#include "soft_devices.h"

namespace weft::test {

inline constexpr std::uint32_t deep_queue = 127; // Requests, at least.
inline constexpr std::size_t lent_sized = 64 * KiB;
inline constexpr unsigned remote_access =
    IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_ATOMIC;

// One soft-RoCE device under the shim, which records, and pretends what the words say.
struct RecordedRail : SoftDevices {
    explicit RecordedRail(std::string_view words = "");
};

// Sends bursts both ways until both sides post to deep queue pairs, and lets them come to rest.
void warm_up(Endpoint& one, fi_addr_t one_address, Endpoint& other, fi_addr_t other_address);

struct WarmPair : VerbsPair {
    WarmPair() { warm_up(a, A, b, B); }
};

// Those of this process while the body runs, but for binding and invalidating windows.
std::vector<shim::Request> requests_during(const std::function<void()>& body);

std::size_t number_of(ibv_wr_opcode opcode, const std::vector<shim::Request>& requests);

// Past and present.
std::vector<shim::Registration> registrations_of(ByteView bytes);

Owned<fid_mr> region_around(const Endpoint& owner, Buffer buffer, std::uint64_t rights);

} // namespace weft::test
