// weft_info says what weft will do on this host or between two, and what stands in its way.
#include "cli/command_line.h"
#include "cli/text.h"
#include "hints.h"
#include "host.h"
#include "link_check.h"
#include "path_check.h"
#include "probe.h"

#include <algorithm>
#include <iostream>

namespace weft::info {
namespace {

constexpr const char* footer = R"(Examples:
  weft_info
  weft_info --hint caps=tagged,hmem --hint inject_size=4k
  weft_info --listen 7471         (on node7)
  weft_info --connect node7:7471  (on another host)

Exit status: 0 no error found, 1 an error found, 2 bad arguments, 3 plugin not found.)";

struct Options {
    Hints hints;
    std::optional<HostPort> listen;
    std::optional<HostPort> connect;
    Duration timeout = std::chrono::seconds(5);
    bool json = false;
};

std::optional<Options> parse_options(int argc, const char* const* argv)
{
    Options options;
    bool lists_hints = false;
    CommandLine line("weft_info", "Says what weft will do on this host or between two, and why.",
                     footer, [] { return " on libfabric " + running_libfabric_version(); });
    line.repeated_option("--hint", "NAME=VALUE",
                         "Say whether fi_getinfo can meet this; may be repeated",
                         [&](std::string_view text) { options.hints.add(text); });
    line.flag("--list-hints", lists_hints, "Print the names that --hint takes");
    line.option("--listen", "[HOST:]PORT", "Wait for one --connect, and try each link with it",
                [&](std::string_view text) { options.listen = HostPort::parse(text); });
    line.option("--connect", "HOST:PORT", "Try each link with that listener",
                [&](std::string_view text) { options.connect = HostPort::parse_with_host(text); });
    line.option("--timeout", "TIME", "For each link (5s)",
                [&](std::string_view text) { options.timeout = parse_duration(text); });
    line.flag("-j,--json", options.json, "Print JSON, not text");
    line.exclusive({"--hint", "--listen", "--connect"});
    line.exclusive({"--list-hints", "--json"});
    if (!line.parse(argc, argv))
        return std::nullopt;
    if (!lists_hints)
        return options;
    for (const std::string& name : hint_names())
        std::cout << name << '\n';
    return std::nullopt;
}

Socket meet_partner(const Options& options)
{
    if (options.listen) {
        const Socket listener = Socket::listen(*options.listen);
        tell_user("listening on " + listener.local_address().text());
        for (;;) {
            Socket caller = listener.accept(never);
            try {
                return greeted(std::move(caller), options.timeout);
            } catch (const Failure& failure) {
                tell_user(std::string("dropped a caller: ") + failure.what());
            }
        }
    }
    try {
        return greeted(Socket::connect(options.connect.value(), Clock::now() + options.timeout),
                       2 * options.timeout);
    } catch (const Failure& failure) {
        throw Failure(failure.what() + std::string("; start weft_info --listen there first, and "
                                                   "see that no firewall blocks the port"));
    }
}

Report check_with_partner(const Plugin& plugin, const Options& options)
{
    try {
        const Socket partner = meet_partner(options);
        Report report{check_links(plugin, partner, options.timeout)};
        if (std::ranges::any_of(report.front().findings, [](const Finding& link) {
                return link.name == "tcp" && link.verdict == Verdict::ok;
            }))
            report.push_back(check_paths(plugin, partner, options.timeout));
        return report;
    } catch (const Failure& failure) {
        return {Section{
            "links", "Links between the two", {{"(any)", Verdict::error, "", failure.what()}}}};
    }
}

bool uses_any(const Section& section)
{
    return std::ranges::count(section.findings, Verdict::ok, &Finding::verdict) > 0;
}

Report investigate(const Plugin& plugin, const Options& options)
{
    Section libfabric = plugin.describe();
    if (!plugin.is_found())
        return {libfabric};
    if (!options.hints.empty())
        return {options.hints.judge(plugin)};
    const Section interfaces = plugin.interfaces();
    const Section settings = plugin.settings();
    const Report own{libfabric, interfaces, settings};
    if (options.listen || options.connect)
        return has_error(own) ? own : check_with_partner(plugin, options);

    libfabric.findings.push_back(has_error(own) ? Finding{"endpoint", Verdict::error, "",
                                                          "none can open; see the other errors"}
                                                : try_endpoint());
    const Section adapters = plugin.adapters();
    Section links = plugin.links();
    if (!uses_any(links))
        links.findings.push_back(
            {"(any)", Verdict::error, "", "no link is left", "allow more in FI_WEFT_LINKS"});
    return {libfabric,
            links,
            interfaces,
            adapters,
            plugin.devices(),
            describe_locality(interfaces, adapters),
            describe_limits(uses_any(adapters)),
            settings,
            describe_mpis()};
}

Status run(int argc, const char* const* argv)
{
    const std::optional<Options> options = parse_options(argc, argv);
    if (!options)
        return Status::success;
    const Plugin plugin;
    const Report report = investigate(plugin, *options);
    options->json ? print_json(report) : print_text(report);
    return !plugin.is_found()  ? Status::unavailable
           : has_error(report) ? Status::failed
                               : Status::success;
}

} // namespace
} // namespace weft::info

int main(int argc, char** argv)
{
    return weft::run_program([&] { return weft::info::run(argc, argv); });
}
