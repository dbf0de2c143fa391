#include "base/os/interfaces.h"

#include <ifaddrs.h>
#include <net/if.h>

#include <algorithm>
#include <bit>
#include <map>
#include <memory>
#include <set>
#include <tuple>

#include "base/error.h"
#include "base/log.h"
#include "base/os/fd.h"
#include "base/os/netlink.h"

namespace weft {
namespace {

bool matches(const InterfaceRule& rule, const InterfaceAddress& address)
{
    return rule.network ? address.ip.is_within(*rule.network, rule.prefix_bits)
                        : address.interface == rule.text;
}

bool is_excluded(std::span<const InterfaceRule> rules, const InterfaceAddress& address)
{
    return std::ranges::any_of(
        rules, [&](const auto& rule) { return rule.excludes && matches(rule, address); });
}

// Exclusions come last, so the first rule tells whether any includes.
bool includes_all(std::span<const InterfaceRule> rules)
{
    return rules.empty() || rules.front().excludes;
}

bool is_allowed(std::span<const InterfaceRule> rules, const InterfaceAddress& address)
{
    return !is_excluded(rules, address) &&
           (includes_all(rules) ||
            std::ranges::any_of(rules, [&](const auto& rule) { return matches(rule, address); }));
}

bool is_wire(const InterfaceAddress& address)
{
    return address.kind <= InterfaceKind::veth;
}

// Whether a link-local address is of no use beside another. That of a tunnel or of docker0 does
// not make up for a wire's.
bool is_outdone(const InterfaceAddress& link_local, std::span<const InterfaceAddress> available,
                std::span<const InterfaceRule> rules, int family)
{
    return std::ranges::any_of(available, [&](const InterfaceAddress& other) {
        if (other.ip.needs_scope() || other.ip.is_loopback() ||
            (family != AF_UNSPEC && other.ip.family() != family))
            return false;
        return other.index == link_local.index ||
               (includes_all(rules) && other.has_carrier && !is_excluded(rules, other) &&
                (is_wire(other) || !is_wire(link_local)));
    });
}

InterfaceKind kind_by_type(const netlink::Device& device)
{
    const auto is_any_of = [&](std::initializer_list<std::string_view> kinds) {
        return std::ranges::count(kinds, device.kind) > 0;
    };
    if (is_any_of({"", "bond", "dsa", "ipoib", "ipvlan", "macvlan", "team", "vlan"}))
        return InterfaceKind::physical;
    if (is_any_of({"veth", "netkit"}))
        return InterfaceKind::veth;
    return is_any_of({"bridge", "openvswitch"}) ? InterfaceKind::bridge : InterfaceKind::other;
}

InterfaceKind kind_of(const netlink::Device& device, std::span<const netlink::Device> all)
{
    const auto is_its_uplink = [&](const netlink::Device& port) {
        return port.master == device.index && kind_by_type(port) == InterfaceKind::physical;
    };
    const InterfaceKind kind = kind_by_type(device);
    return kind == InterfaceKind::bridge && std::ranges::any_of(all, is_its_uplink)
               ? InterfaceKind::physical
               : kind;
}

// A host that routes for itself may keep the route's source address on another interface.
void mark_default_route(std::span<InterfaceAddress> addresses, int family)
{
    const std::optional<netlink::DefaultRoute> route = netlink::default_route(family);
    for (InterfaceAddress& address : addresses) {
        if (route && (address.index == route->device ||
                      (address.ip == route->source && !address.ip.needs_scope())))
            address.kind = InterfaceKind::default_route;
    }
}

// Lower is likelier to work. One veth may be a container's wire, but the host of many containers
// has one for each, whose link-local addresses must not crowd out its bridges.
int class_of(const InterfaceAddress& address, bool follows_a_veth)
{
    if (address.ip.needs_scope())
        return is_wire(address) && (address.kind != InterfaceKind::veth || !follows_a_veth) ? 2 : 4;
    if (is_wire(address))
        return 0;
    return address.kind == InterfaceKind::bridge ? 3 : 1;
}

unsigned prefix_bits_of(const ifaddrs& entry)
{
    unsigned bits = 0;
    if (const auto mask =
            entry.ifa_netmask ? SocketAddress::from_native(entry.ifa_netmask) : std::nullopt) {
        for (const std::byte byte : mask->ip.raw())
            bits += std::popcount(std::to_integer<unsigned>(byte));
    }
    return bits;
}

std::string describe(std::span<const InterfaceAddress> available)
{
    std::string list;
    for (const InterfaceAddress& address : available) {
        if (!address.ip.needs_scope() || !is_outdone(address, available, {}, AF_UNSPEC))
            append_item(list, concat(printable(address.interface), " ", address.ip.text()));
    }
    return list.empty() ? "no interface is up" : "this host has " + list;
}

std::unique_ptr<ifaddrs, decltype(&freeifaddrs)> ask_kernel()
{
    const StdioReserved stdio;
    ifaddrs* first = nullptr;
    checked(getifaddrs(&first), "list the network interfaces");
    return {first, freeifaddrs};
}

} // namespace

std::vector<InterfaceAddress> list_interfaces()
{
    const auto entries = ask_kernel();
    const std::vector<netlink::Device> devices = netlink::list_devices();
    std::vector<InterfaceAddress> found;
    for (const ifaddrs* entry = entries.get(); entry; entry = entry->ifa_next) {
        const auto address =
            entry->ifa_addr ? SocketAddress::from_native(entry->ifa_addr) : std::nullopt;
        if (!address || !(entry->ifa_flags & IFF_UP))
            continue;
        InterfaceAddress one{entry->ifa_name, address->ip.with_scope(0),
                             (entry->ifa_flags & IFF_RUNNING) != 0, prefix_bits_of(*entry),
                             address->ip.scope()};
        // An address may have a label, as in eth0:1.
        const auto device = std::ranges::find(
            devices, one.interface.substr(0, one.interface.find(':')), &netlink::Device::name);
        if (device != devices.end()) {
            one.index = device->index;
            one.kind =
                entry->ifa_flags & IFF_LOOPBACK ? InterfaceKind::other : kind_of(*device, devices);
        }
        // A bridge's ports get link-local addresses too, to which nothing is ever delivered.
        const bool is_port = device != devices.end() && device->master != 0;
        if (!one.ip.needs_scope() || (one.has_carrier && !is_port))
            found.push_back(std::move(one));
    }
    for (const int family : {AF_INET, AF_INET6})
        mark_default_route(found, family);
    sort_best_first(found);
    return found;
}

void sort_best_first(std::vector<InterfaceAddress>& addresses)
{
    std::ranges::stable_sort(addresses, {}, [](const InterfaceAddress& address) {
        return std::pair{address.ip.needs_scope(), address.ip.family() == AF_INET6};
    });
    // One interface's many addresses must not crowd the other interfaces out of a name.
    std::map<std::string, std::set<int>> families;
    std::multimap<std::tuple<bool, bool, int, bool, bool, bool, InterfaceKind>, InterfaceAddress>
        ranked;
    bool has_seen_link_local_veth = false;
    for (InterfaceAddress& address : addresses) {
        std::set<int> apart;
        std::set<int>& seen = address.ip.is_loopback() ? apart : families[address.interface];
        const bool is_second = !seen.empty();
        const bool is_spare = !seen.insert(address.ip.family()).second;
        const std::tuple rank{address.ip.is_loopback(),
                              !address.has_carrier,
                              class_of(address, has_seen_link_local_veth),
                              is_spare,
                              address.kind != InterfaceKind::default_route,
                              is_second,
                              address.kind};
        has_seen_link_local_veth |= address.kind == InterfaceKind::veth && address.ip.needs_scope();
        ranked.emplace(rank, std::move(address));
    }
    addresses.clear();
    for (auto& [rank, address] : ranked)
        addresses.push_back(std::move(address));
}

std::vector<std::pair<std::string, bool>>
list_unusable_interfaces(std::span<const InterfaceAddress> usable)
{
    const auto entries = ask_kernel();
    std::vector<std::pair<std::string, bool>> found;
    for (const ifaddrs* entry = entries.get(); entry; entry = entry->ifa_next) {
        const std::pair<std::string, bool> one{entry->ifa_name, entry->ifa_flags & IFF_UP};
        if (std::ranges::none_of(
                usable, [&](const auto& address) { return address.interface == one.first; }) &&
            std::ranges::find(found, one) == found.end())
            found.push_back(one);
    }
    return found;
}

AddressChoice weigh_addresses(std::span<const InterfaceAddress> available,
                              std::span<const InterfaceRule> rules, int family)
{
    std::vector<IpAddress> chosen;
    const auto choose = [&](const InterfaceAddress& address, bool is_by_block) {
        if (address.ip.needs_scope() && !is_by_block &&
            is_outdone(address, available, rules, family))
            return;
        if (!is_excluded(rules, address) && std::ranges::find(chosen, address.ip) == chosen.end())
            chosen.push_back(address.ip);
    };

    if (includes_all(rules)) {
        for (const InterfaceAddress& address : available)
            choose(address, false);
    }

    std::vector<std::string> missing;
    for (const InterfaceRule& rule : rules) {
        bool found = rule.excludes;
        for (const InterfaceAddress& address : available) {
            if (!rule.excludes && matches(rule, address)) {
                found = true;
                choose(address, rule.network && rule.network->needs_scope());
            }
        }
        if (!found)
            missing.push_back(rule.text);
    }
    return {std::move(chosen), std::move(missing)};
}

std::vector<IpAddress> choose_addresses(std::span<const InterfaceAddress> available,
                                        std::span<const InterfaceRule> rules, int family)
{
    const auto [chosen, missing_rules] = weigh_addresses(available, rules, family);
    std::string missing;
    for (const std::string& rule : missing_rules)
        append_item(missing, printable(rule));
    if (!missing.empty()) {
        const std::string complaint =
            concat("FI_WEFT_IFACE names ", missing,
                   ", which is missing, down or without an address; ", describe(available));
        if (chosen.empty())
            throw Error(ENODEV, complaint);
        log::notice(complaint);
    }
    if (chosen.empty() && !rules.empty())
        throw Error(ENODEV, "FI_WEFT_IFACE excludes every address; ", describe(available));
    return chosen;
}

LocalNetwork::LocalNetwork(std::span<const InterfaceAddress> available,
                           std::span<const InterfaceRule> rules)
{
    addresses_.reserve(available.size());
    for (const InterfaceAddress& address : available) {
        addresses_.push_back(address.ip.with_scope(address.index));
        const auto allows_its_interface = [&](const InterfaceAddress& other) {
            return other.index == address.index && is_allowed(rules, other);
        };
        if (address.ip.needs_scope() && scopes_.size() < most_scopes &&
            std::ranges::count(scopes_, address.index) == 0 &&
            std::ranges::any_of(available, allows_its_interface))
            scopes_.push_back(address.index);
    }
}

bool LocalNetwork::has(const IpAddress& ip) const
{
    return ip.is_loopback() || std::ranges::count(addresses_, ip) > 0;
}

std::vector<IpAddress> LocalNetwork::ways_to(const IpAddress& ip) const
{
    if (!ip.needs_scope())
        return {ip};
    std::vector<IpAddress> ways;
    ways.reserve(scopes_.size());
    for (const unsigned scope : scopes_)
        ways.push_back(ip.with_scope(scope));
    return ways;
}

} // namespace weft
