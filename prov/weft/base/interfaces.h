// This host's addresses, and which of them FI_WEFT_IFACE chooses.
#pragma once

#include "base/settings.h"

namespace weft {

struct InterfaceAddress {
    std::string interface;
    IpAddress ip;
    bool has_carrier = true;
    unsigned prefix_bits = 0; // of its network
};

// Of interfaces that are up, best first: those with a carrier, then IPv4, and loopback last.
std::vector<InterfaceAddress> list_interfaces();

// Addresses in the order of the rules that chose them. Throws if there are rules and they leave
// none; a rule that finds nothing while others do gets a notice.
std::vector<IpAddress> choose_addresses(std::span<const InterfaceAddress> available,
                                        std::span<const InterfaceRule> rules);

} // namespace weft
