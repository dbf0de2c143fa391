#include "path_check.h"

#include "cli/text.h"
#include "control_channel.h"
#include "probe.h"

#include <arpa/inet.h>

#include <algorithm>

namespace weft::info {
namespace {

using namespace std::chrono_literals;

constexpr std::size_t most_addresses = 40;
constexpr Duration longest_connect = 1s;

// As weft does, it leaves the choice of the interface to this host's routes.
Finding check_path(const HostPort& to, const Section& interfaces, Duration timeout)
{
    const auto find = [&](std::string_view address) {
        return std::ranges::find(interfaces.findings, address, &Finding::value);
    };
    if (in6_addr parsed{}; inet_pton(AF_INET, to.host.c_str(), &parsed) != 1 &&
                           inet_pton(AF_INET6, to.host.c_str(), &parsed) != 1)
        throw Failure("the other side has listed something that is not an address");
    if (to.host.starts_with("fe80:"))
        return {to.host, Verdict::left_out, "", "it is link-local, and this check does not try it"};
    if (find(to.host) != interfaces.findings.end())
        return {to.host, Verdict::left_out, "", "this host has the same address"};
    try {
        const std::string from = Socket::connect(to, Clock::now() + timeout).local_address().host;
        const auto own = find(from);
        if (own == interfaces.findings.end())
            return {to.host, Verdict::ok, "from " + from};
        return {to.host, own->verdict, "from " + own->name + ' ' + from,
                own->verdict == Verdict::ok ? "" : own->reason};
    } catch (const Failure& failure) {
        return {to.host, Verdict::left_out, "", failure.what()};
    }
}

} // namespace

Section check_paths(const Plugin& plugin, const Socket& partner, Duration timeout)
{
    timeout = std::min(timeout, longest_connect);
    const ControlChannel channel(partner, most_addresses * timeout + 30s);
    const Section interfaces = plugin.interfaces();
    setenv("FI_WEFT_LINKS", "tcp", 1);
    const Probe probe;

    std::string own;
    for (const Finding& interface : interfaces.findings)
        if (interface.verdict == Verdict::ok)
            own += HostPort{interface.value.substr(0, interface.value.find('%')), probe.port()}
                       .text() +
                   ' ';
    const std::string theirs = channel.exchange(own);

    Section section{"paths", "TCP paths from this host, by the other's address"};
    for (const std::string_view address : split(theirs, ' '))
        if (!address.empty() && section.findings.size() < most_addresses)
            section.findings.push_back(
                check_path(HostPort::parse_with_host(address), interfaces, timeout));
    std::ignore = channel.exchange(""); // The other side may still be trying this endpoint.
    return section;
}

} // namespace weft::info
