// This host's addresses, and which of them FI_WEFT_IFACE chooses.
#pragma once

#include "base/settings.h"

namespace weft {

// What an interface is, in the order of how likely it leads to other hosts.
enum class InterfaceKind {
    default_route,
    physical, // also a bond, a VLAN, or a bridge with such a port
    veth,
    other, // such as a tunnel
    bridge,
};

struct InterfaceAddress {
    std::string interface;
    IpAddress ip; // without a scope
    bool has_carrier = true;
    unsigned prefix_bits = 0; // of its network
    unsigned index = 0;       // of the interface
    InterfaceKind kind = InterfaceKind::physical;
};

// Of interfaces that are up, as sort_best_first() leaves them.
std::vector<InterfaceAddress> list_interfaces();

// By how likely a peer can reach them, as fi_weft(7) has it under ADDRESSES. Loopback comes last.
void sort_best_first(std::vector<InterfaceAddress>& addresses);

// The interfaces that have no address in `usable`, each with whether it is up.
std::vector<std::pair<std::string, bool>>
list_unusable_interfaces(std::span<const InterfaceAddress> usable);

struct AddressChoice {
    std::vector<IpAddress> chosen;    // in the order of the rules that chose them
    std::vector<std::string> missing; // the rules that found nothing
};

// Applies the rules, and neither throws nor logs if they find nothing. A link-local address is
// chosen only by a link-local block, or for want of a better one of `family`.
AddressChoice weigh_addresses(std::span<const InterfaceAddress> available,
                              std::span<const InterfaceRule> rules, int family = AF_UNSPEC);

// The addresses that weigh_addresses() chooses. Throws if there are rules and they leave none; a
// rule that finds nothing while others do gets a notice.
std::vector<IpAddress> choose_addresses(std::span<const InterfaceAddress> available,
                                        std::span<const InterfaceRule> rules,
                                        int family = AF_UNSPEC);

// What it takes to make sense of the addresses that a peer lists.
class LocalNetwork {
public:
    static constexpr std::size_t most_scopes = 16;

    LocalNetwork() = default;
    LocalNetwork(std::span<const InterfaceAddress> available, std::span<const InterfaceRule> rules);

    // Whether it is this host's own. A link-local one must have its scope.
    bool has(const IpAddress& ip) const;
    // The address itself or, if it is link-local, that address on each interface that the rules
    // allow and that has such an address too, best first.
    std::vector<IpAddress> ways_to(const IpAddress& ip) const;

private:
    std::vector<IpAddress> addresses_;
    std::vector<unsigned> scopes_;
};

} // namespace weft
