// The RDMA ports of this host.
#pragma once

#include "base/os/interfaces.h"
#include "base/text.h"

namespace weft::verbs {

// A rail is one port of an adapter that is in use.
inline constexpr std::size_t most_rails = 4;

// Those whose drivers need something of their own.
namespace vendor {
inline constexpr std::uint32_t intel = 0x8086;
inline constexpr std::uint32_t microsoft = 0x1414;
inline constexpr std::uint32_t siw = 0x626d74;
inline constexpr std::uint32_t vmware = 0x15ad;
} // namespace vendor

enum class Transport : std::uint8_t { infiniband, roce, iwarp };

// One active port. A text that the device does not give is empty.
struct Adapter {
    InterfaceAddress address;
    std::string device{};
    std::uint8_t port = 0;
    Transport transport{};
    std::size_t mtu = 0;
    std::uint64_t bits_per_second = 0;

    std::string folder{}; // in sysfs
    std::string pci_address{};
    std::string driver{};
    std::string firmware{};
    std::uint32_t vendor_id = 0;
    std::uint32_t part_id = 0;
    std::uint32_t revision = 0;

    const char* transport_name() const
    {
        return std::array{"InfiniBand", "RoCE", "iWARP"}[static_cast<std::size_t>(transport)];
    }
    std::string port_name() const { return concat(device, ":", port); }
    std::string text() const { return concat(device, " (", address.interface, ")"); }
};

// A port that is not used, and why, for people.
struct Omission {
    std::string name;
    std::string reason;
};

// Those that an endpoint is to use, nearest first. They have an address that the rules allow.
// Every other port of this host is added to `omissions`, if that is given.
std::vector<Adapter> find_adapters(std::span<const InterfaceRule> rules,
                                   std::vector<Omission>* omissions = nullptr);

} // namespace weft::verbs
