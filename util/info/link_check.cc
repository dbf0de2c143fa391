#include "link_check.h"

#include "cli/text.h"
#include "control_channel.h"
#include "probe.h"

#include <unistd.h>

#include <algorithm>
#include <filesystem>

namespace weft::info {
namespace {

using namespace std::chrono_literals;

constexpr std::string_view greeting = "weft_info link check 2";

std::string both_sides(const std::string& here, const std::string& there)
{
    if (here == there)
        return here;
    return (here.empty() ? "" : "here: " + here) + (here.empty() || there.empty() ? "" : "; ") +
           (there.empty() ? "" : "there: " + there);
}

// What two processes must have in common to share memory.
std::string home()
{
    std::error_code ignored;
    return contents_of("/proc/sys/kernel/random/boot_id") +
           std::filesystem::read_symlink("/proc/self/ns/net", ignored).native() +
           std::to_string(geteuid());
}

std::string fix_for(const std::string& link, const std::string& fault)
{
    if (fault.find("FI_WEFT_KEY") != std::string::npos)
        return "give both sides the same FI_WEFT_KEY";
    if (fault.find("cannot be reached") == std::string::npos)
        return "check that both sides and the path between them agree on the MTU, and run "
               "weft_info on both";
    return std::string("a firewall may block the port: choose ports with FI_WEFT_PORTS and open "
                       "those for TCP; or choose the network with FI_WEFT_IFACE") +
           (link == "verbs" ? "; and try rping between the adapters' addresses" : "");
}

Finding check_link(const ControlChannel& channel, const Finding& link, Duration timeout)
{
    const std::string obstacle = both_sides(link.reason, channel.exchange(link.reason));
    if (!obstacle.empty())
        return {link.name, Verdict::left_out, "", obstacle};
    if (link.name == "shm" && channel.exchange(home()) != home())
        return {link.name, Verdict::left_out, "",
                "the two differ in host, network namespace or user"};

    std::optional<Probe> probe;
    std::string fault;
    const auto attempt = [&](const std::function<void()>& step) {
        try {
            step();
        } catch (const Failure& failure) {
            fault = failure.what();
        }
        return (fault = both_sides(fault, channel.exchange(fault))).empty();
    };
    setenv("FI_WEFT_LINKS", link.name.c_str(), 1);
    const auto open = [&] {
        const Section allowed = Plugin().links();
        for (const Finding& other : allowed.findings)
            if (other.verdict == Verdict::ok && other.name != link.name)
                throw Failure("FI_PREFER_SYSCONFIG puts libfabric.conf's FI_WEFT_LINKS first, so "
                              "this link cannot be tried alone");
        probe.emplace();
    };
    if (!attempt(open))
        return {link.name, Verdict::error, "", fault, fix_for_opening(fault)};
    const std::string other = channel.exchange(probe->name());
    if (!attempt([&] { probe->exchange_with(other, Clock::now() + timeout + 3s); }))
        return {link.name, Verdict::error, "", fault, fix_for(link.name, fault)};
    return {link.name, Verdict::ok, "1 MiB has arrived whole in each direction"};
}

} // namespace

Socket greeted(Socket partner, Duration timeout)
{
    if (ControlChannel(partner, timeout).exchange(greeting) != greeting)
        throw Failure("the other side is not this release of weft_info");
    return partner;
}

Section check_links(const Plugin& plugin, const Socket& partner, Duration timeout)
{
    // The other side may wait out its timeout in the exchange, and again as it closes.
    const ControlChannel channel(partner, 3 * timeout + 30s);

    const auto milliseconds = std::chrono::ceil<std::chrono::milliseconds>(timeout).count();
    setenv("FI_WEFT_TIMEOUT", (std::to_string(milliseconds) + "ms").c_str(), 1);

    const Section own = plugin.links();
    Section section{"links", "Links between the two"};
    for (const char* name : {"shm", "verbs", "tcp"})
        section.findings.push_back(
            check_link(channel, *std::ranges::find(own.findings, name, &Finding::name), timeout));
    if (std::ranges::all_of(section.findings,
                            [](const Finding& link) { return link.verdict == Verdict::left_out; }))
        section.findings.push_back(
            {"(any)", Verdict::error, "", "no link is left to try", "run weft_info on both sides"});
    return section;
}

} // namespace weft::info
