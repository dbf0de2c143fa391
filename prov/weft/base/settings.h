// The FI_WEFT_* settings: one table gives their names, defaults, help and parsing.
#pragma once

#include <functional>
#include <span>
#include <string>
#include <vector>

#include "base/counters.h"
#include "base/os/clock.h"
#include "base/os/ip_address.h"

namespace weft {

// One item of FI_WEFT_IFACE.
struct InterfaceRule {
    std::string text;                 // an interface's name, unless `network` is set
    std::optional<IpAddress> network; // with `prefix_bits`, a CIDR block
    unsigned prefix_bits = 0;
    bool excludes = false;

    bool operator==(const InterfaceRule&) const = default;
};

// Both ends are included. Port 0 lets the kernel choose.
struct PortRange {
    std::uint16_t first = 0;
    std::uint16_t last = 0;

    bool operator==(const PortRange&) const = default;
};

enum class SingleCopyUse : std::uint8_t { measured, always, never };

inline constexpr std::size_t longest_job_key = 1024;

struct Settings {
    std::vector<LinkId> links; // best first
    std::vector<InterfaceRule> interfaces;
    PortRange ports;
    std::string job_key; // empty for none
    Duration timeout{};
    std::size_t unexpected_max = 0;
    SingleCopyUse single_copy = SingleCopyUse::measured;

    std::uint8_t dscp = 0;      // from the traffic class
    bool has_device_p2p = true; // from FI_OPT_FI_HMEM_P2P and FI_HMEM_DISABLE_P2P

    bool operator==(const Settings&) const = default;
    bool allows(LinkId link) const { return std::ranges::count(links, link) > 0; }
};

struct Setting {
    const char* name; // without FI_WEFT_
    const char* default_value;
    const char* help;
    void (*parse)(std::string_view value, Settings& settings);
    bool is_secret = false; // so its value is never shown
};

std::span<const Setting> settings_table();

// `value_of` gives null for a setting that is not set. Throws an Error that names each bad one.
Settings read_settings(const std::function<const char*(const Setting&)>& value_of);

} // namespace weft
