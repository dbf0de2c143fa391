// Buffers on a device, and transfers of them.
#pragma once

#include "support/device_memory.h"
#include "support/window.h"

#include <rdma/fi_tagged.h>

namespace weft::test {

inline constexpr Options with_devices{.caps = one_sided_caps | FI_COLLECTIVE | FI_HMEM};

// Device memory in a region of its own. It must go before its endpoint's domain.
class Registered : public DeviceMemory {
public:
    Registered(Endpoint& owner, ByteView contents, Allocator allocator = Allocator::plain,
               CUcontext context = nullptr);

    void* descriptor() const { return fi_mr_desc(region.get()); }
    Place at(fi_addr_t owner, std::uint64_t offset = 0) const
    {
        return {owner, offset, fi_mr_key(region.get())};
    }

    // Each is for all of it.
    Op& send(fi_addr_t to, std::uint64_t tag = 0) const;
    Op& receive(std::uint64_t tag = 0) const;
    Op& write_to(Place place) const;
    Op& read_from(Place place) const;

    Owned<fid_mr> region;

private:
    Endpoint& owner_;
};

// What has reached the endpoint by IPC handle.
std::uint64_t bytes_between_devices(const Endpoint& endpoint);

// Empty on a GPU, where the case then counts as having been run in part.
std::optional<StandInCounts> counts_of_stand_in();
void need_stand_in(std::string_view reason);
void cause(StandInTrouble trouble); // Needs the stand-in.

// Runs the two in processes of their own, whose endpoints are connected.
using Side = std::function<void(Endpoint& own, fi_addr_t peer, const Channel& other)>;
void between_processes(const Side& one, const Side& other, const Options& options = with_devices);

} // namespace weft::test

#define DEVICE_PAIR(name) TEST_PAIR(name, with_devices)
