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

// The interfaces that have no address in `usable`, each with whether it is up.
std::vector<std::pair<std::string, bool>>
list_unusable_interfaces(std::span<const InterfaceAddress> usable);

struct AddressChoice {
    std::vector<IpAddress> chosen;    // in the order of the rules that chose them
    std::vector<std::string> missing; // the rules that found nothing
};

// Applies the rules, and neither throws nor logs if they find nothing.
AddressChoice weigh_addresses(std::span<const InterfaceAddress> available,
                              std::span<const InterfaceRule> rules);

// The addresses that weigh_addresses() chooses. Throws if there are rules and they leave none; a
// rule that finds nothing while others do gets a notice.
std::vector<IpAddress> choose_addresses(std::span<const InterfaceAddress> available,
                                        std::span<const InterfaceRule> rules);

} // namespace weft
