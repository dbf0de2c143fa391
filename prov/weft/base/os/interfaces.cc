#include "base/os/interfaces.h"

#include <ifaddrs.h>
#include <net/if.h>

#include <algorithm>
#include <bit>
#include <memory>
#include <tuple>

#include "base/error.h"
#include "base/log.h"
#include "base/os/fd.h"

namespace weft {
namespace {

bool matches(const InterfaceRule& rule, const InterfaceAddress& address)
{
    return rule.network ? address.ip.is_within(*rule.network, rule.prefix_bits)
                        : address.interface == rule.text;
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
    for (const InterfaceAddress& address : available)
        append_item(list, concat(printable(address.interface), " ", address.ip.text()));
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
    std::vector<InterfaceAddress> found;
    for (const ifaddrs* entry = entries.get(); entry; entry = entry->ifa_next) {
        if (!entry->ifa_addr || !(entry->ifa_flags & IFF_UP))
            continue;
        const auto address = SocketAddress::from_native(entry->ifa_addr);
        if (address && !address->ip.needs_scope())
            found.push_back({entry->ifa_name, address->ip, (entry->ifa_flags & IFF_RUNNING) != 0,
                             prefix_bits_of(*entry)});
    }
    const auto rank = [](const InterfaceAddress& address) {
        return std::tuple{address.ip.is_loopback(), !address.has_carrier,
                          address.ip.family() == AF_INET6};
    };
    std::ranges::stable_sort(found, {}, rank);
    return found;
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
                              std::span<const InterfaceRule> rules)
{
    std::vector<IpAddress> chosen;
    const auto choose = [&](const InterfaceAddress& address) {
        const bool excluded = std::ranges::any_of(
            rules, [&](const auto& rule) { return rule.excludes && matches(rule, address); });
        if (!excluded && std::ranges::find(chosen, address.ip) == chosen.end())
            chosen.push_back(address.ip);
    };

    // Exclusions come last, so the first rule tells whether any includes.
    if (rules.empty() || rules.front().excludes)
        std::ranges::for_each(available, choose);

    std::vector<std::string> missing;
    for (const InterfaceRule& rule : rules) {
        bool found = rule.excludes;
        for (const InterfaceAddress& address : available) {
            if (!rule.excludes && matches(rule, address)) {
                found = true;
                choose(address);
            }
        }
        if (!found)
            missing.push_back(rule.text);
    }
    return {std::move(chosen), std::move(missing)};
}

std::vector<IpAddress> choose_addresses(std::span<const InterfaceAddress> available,
                                        std::span<const InterfaceRule> rules)
{
    const auto [chosen, missing_rules] = weigh_addresses(available, rules);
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

} // namespace weft
