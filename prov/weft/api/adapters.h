// The RDMA adapters that an endpoint would use, and how fi_getinfo shows one, or an interface.
#pragma once

#include <rdma/fabric.h>

#include "link/verbs/adapter.h"

namespace weft {

// Those that the settings allow. Throws if there is none, and no other link is allowed.
std::vector<verbs::Adapter> adapters_for(Settings settings);

// What an fi_info's `nic` says. Whatever the device does not give is empty, or 0.
struct NicFacts {
    std::string name{};
    std::string device_id{};
    std::string revision{};
    std::string vendor_id{};
    std::string driver{};
    std::string firmware{};
    std::string pci_address{};
    std::string address{};
    std::string network_type{};
    std::size_t mtu = 0;
    std::uint64_t bits_per_second = 0;
    bool has_carrier = true;
};

NicFacts facts_of(const verbs::Adapter& adapter);
NicFacts facts_of(const InterfaceAddress& address);

// For an fi_info, which then owns it.
fid_nic* describe_nic(const NicFacts& facts);

} // namespace weft
