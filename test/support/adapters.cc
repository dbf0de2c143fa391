#include "adapters.h"

#include "objects.h"
#include "process.h"

#include <glob.h>

#include <algorithm>
#include <cstdlib>

namespace weft::test {
namespace {

// The contents of one file of each port.
std::vector<std::string> of_each_port(const std::string& file)
{
    glob_t found{};
    std::vector<std::string> contents;
    if (glob(("/sys/class/infiniband/*/ports/*/" + file).c_str(), 0, nullptr, &found) == 0) {
        for (const char* path : std::span{found.gl_pathv, found.gl_pathc})
            contents.push_back(contents_of(path));
    }
    globfree(&found);
    return contents;
}

bool has_active_port()
{
    return std::ranges::any_of(of_each_port("state"),
                               [](const auto& state) { return state.starts_with("4: ACTIVE"); });
}

// Siw has no counters, so test/verbs/guest_devices.sh has put a probe where it receives.
std::uint64_t packets_received_by_siw()
{
    constexpr std::string_view probe = "siw_packets";
    const std::string profile = contents_of("/sys/kernel/tracing/kprobe_profile");
    const std::size_t at = profile.find(probe);
    CHECK_NE(at, std::string::npos);
    return std::stoull(profile.substr(at + probe.size()));
}

} // namespace

bool adapter_expected()
{
    static const bool expected = in_guest() || has_active_port();
    return expected;
}

void use_adapters()
{
    const char* interfaces = std::getenv("FI_WEFT_IFACE");
    if (interfaces != nullptr && std::string_view{interfaces} == "lo")
        unsetenv("FI_WEFT_IFACE");

    const Setting only_verbs{"FI_WEFT_LINKS", "verbs"};
    if (find_info(weft_hints().get()))
        return;
    if (in_guest())
        fail("weft finds no adapter in the guest");
    skip("weft finds no adapter, or was built without verbs");
}

bool adapters_are_iwarp()
{
    const std::vector<std::string> types = of_each_port("../../node_type");
    return !types.empty() &&
           std::ranges::all_of(types, [](const auto& type) { return type.starts_with("4: RNIC"); });
}

std::uint64_t packets_sent_by_adapters()
{
    if (in_guest() && adapters_are_iwarp())
        return packets_received_by_siw();
    std::uint64_t packets = 0;
    for (const std::string& count : of_each_port("hw_counters/sent_pkts"))
        packets += std::stoull(count);
    return packets;
}

} // namespace weft::test
