#include "options.h"

#include "config.h"
#include "discovery.h"
#include "failure.h"
#include "text.h"

#include <CLI/CLI.hpp>

namespace weft::bench {
namespace {

constexpr std::uint64_t max_rounds = 100'000;

constexpr const char* examples = R"(Examples:
  weft_bench --floors shm weft
  weft_bench --tests bandwidth --sizes 1:1M tcp weft,FI_WEFT_LINKS=tcp
  weft_bench --tests latency --posted 10k --unexpected 10k weft
  weft_bench --tests bandwidth,put,get,fetch-add shm weft
  weft_bench --tests insert,insertsym,crowd --peers 300k,3M weft
  weft_bench --listen 7471 tcp weft         (on node7)
  weft_bench --connect node7:7471 tcp weft  (on another host)

Exit status: 0 done, 1 failed, 2 bad arguments, 3 provider unavailable, 4 wrong data.)";

[[noreturn]] void refuse(const std::string& cause)
{
    throw Failure(Status::usage, cause);
}

std::vector<const Workload*> parse_workloads(std::string_view text)
{
    std::vector<const Workload*> chosen;
    for (const std::string_view name : split(text, ','))
        chosen.push_back(&workloads[index_of(name, workloads, &Workload::name)]);
    return chosen;
}

std::vector<std::uint64_t> parse_counts(std::string_view text, std::uint64_t most)
{
    std::vector<std::uint64_t> counts;
    for (const std::string_view count : split(text, ','))
        counts.push_back(parse_count(count, 1, most));
    return counts;
}

class Parser {
public:
    Parser()
    {
        app_.footer(examples);
        app_.set_version_flag("--version", [] {
            return "weft_bench " PACKAGE_VERSION " on libfabric " + running_libfabric_version();
        });
        app_.add_option("contestant", contestants_,
                        "PROVIDER[,NAME=VALUE]..., job:NAME=COMMAND, floor:line, floor:socket or "
                        "floor:memcpy")
            ->type_name("");
        add_work_options();
        add_method_options();
        add_host_options();
    }

    std::optional<Options> parse(int argc, const char* const* argv)
    {
        for (const Workload& workload : workloads)
            if (workload.pattern == Pattern::ping_pong || workload.pattern == Pattern::stream)
                options_.workloads.push_back(&workload);
        options_.cpus = Cpus::choose();
        try {
            app_.parse(argc, argv);
        } catch (const CLI::Success& request) {
            app_.exit(request);
            return std::nullopt;
        } catch (const CLI::ParseError& error) {
            refuse(std::string(error.what()) + "; see --help");
        }
        if (checks_all_ || is_fresh_)
            options_.buffers = checks_all_ ? Buffers::checked : Buffers::fresh;
        enter_contestants();
        check_combinations();
        return options_;
    }

private:
    using Text = std::string_view;

    CLI::Option* add(const std::string& names, const char* value_name, const char* help,
                     const std::function<void(Text)>& store)
    {
        const auto store_or_blame = [names, store](const std::string& text) {
            try {
                store(text);
            } catch (const Failure& failure) {
                throw failure.about(names.substr(names.find("--")));
            }
        };
        return app_.add_option_function<std::string>(names, store_or_blame, help)
            ->type_name(value_name)
            ->group(group_);
    }

    void add_flag(const char* names, bool& flag, const char* help)
    {
        app_.add_flag(names, flag, std::string(help))->group(group_);
    }

    void add_work_options()
    {
        group_ = "What to measure";
        add("-t,--tests", "LIST",
            "Of latency, rate, bandwidth, exchange, duplex, put, get, fetch-add, insert, "
            "insertsym, crowd, silent, contexts, strided, barrier, broadcast, allreduce, allgather "
            "and alltoall (the first three)",
            [this](Text text) { options_.workloads = parse_workloads(text); });
        add("-s,--sizes", "LIST",
            "Such as 8, 1:1M or 8,4k,1MiB (8; for bandwidth, duplex, put and get 1M)",
            [this](Text text) { options_.sizes = parse_sizes(text, max_size); });
        add("--header", "SIZE", "Send a header ahead of each payload, as two iovecs",
            [this](Text text) { options_.header = parse_size(text, max_header); });
        add("-w,--window", "COUNT", "Messages, puts or gets in flight while streaming (64)",
            [this](Text text) { options_.window = parse_count(text, 1, max_window); });
        add("--posted", "LIST", "Also take latency behind so many unmatched receives",
            [this](Text text) { options_.posted_depths = parse_counts(text, max_depth); });
        add("--unexpected", "LIST", "Also take latency behind so many unexpected messages",
            [this](Text text) { options_.unexpected_depths = parse_counts(text, max_depth); });
        add("--peers", "LIST", "Made-up peers for insert, insertsym and crowd (300k)",
            [this](Text text) { options_.crowds = parse_counts(text, max_peers); });
        add("--silent", "LIST", "Connected peers for silent (256)",
            [this](Text text) { options_.companies = parse_counts(text, max_silent_peers); });
        add_flag("--fresh", is_fresh_,
                 "Write each message before it is sent, and read it afterwards");
        add("--matching", "KIND", "masked, exact or untagged (masked)", [this](Text text) {
            options_.matching = static_cast<Matching>(index_of(text, matching_names));
        });
        add("--threading", "MODEL", "domain, completion or safe (domain)", [this](Text text) {
            options_.threading = static_cast<Threading>(index_of(text, threading_names));
        });
        add_flag("-f,--floors", with_floors_, "Add the three floors to the contestants");
    }

    void add_method_options()
    {
        group_ = "How to measure and report";
        app_.add_option("-b,--baseline", baselines_,
                        "Compare those after it with this one, not with the first")
            ->type_name("CONTESTANT")
            ->allow_extra_args(false)
            ->group(group_);
        add("-r,--rounds", "COUNT", "Turns for each contestant (21)",
            [this](Text text) { options_.rounds = parse_count(text, 1, max_rounds); });
        add("--turn", "TIME", "Timed length of a turn (5ms)",
            [this](Text text) { options_.turn_time = parse_duration(text); });
        add_flag("-c,--check", checks_all_, "Check every byte of every message, within the timing");
        add_flag("-j,--json", options_.json, "Print JSON, not a table");
    }

    void add_host_options()
    {
        group_ = "Where to run";
        auto* listen = add("--listen", "[HOST:]PORT", "Serve one run of a client",
                           [this](Text text) { options_.listen = HostPort::parse(text); });
        add("--connect", "HOST:PORT", "Run against that server", [this](Text text) {
            options_.connect = HostPort::parse(text);
            if (options_.connect->host.empty())
                refuse('"' + std::string(text) + "\" names no host; give one as in node7:7471");
        })->excludes(listen);
        add("--source", "ADDRESS", "For network providers to bind to, or any (see the manual)",
            [this](Text text) { options_.source = text; });
        add("--cpus", "A,B", "Pin the two sides to these (the first two cores)",
            [this](Text text) { options_.cpus = Cpus::parse(text); });
        add("--timeout", "TIME", "Give up on a partner or a turn after this long (30s)",
            [this](Text text) { options_.timeout = parse_duration(text); });
    }

    void enter_contestants()
    {
        auto& entered = options_.contestants;
        for (const std::string& text : contestants_)
            entered.emplace_back(text);
        for (const Floor& floor : floors())
            if (with_floors_ && std::ranges::count(contestants_, floor.name) == 0)
                entered.emplace_back(floor.name).is_baseline = true; // So compared with nothing.
        if (entered.empty())
            refuse("name a provider to measure, as in: weft_bench shm weft");

        entered.front().is_baseline = true;
        for (const std::string& label : baselines_) {
            try {
                entered[index_of(label, entered, &Contestant::label)].is_baseline = true;
            } catch (const Failure& failure) {
                throw failure.about("--baseline");
            }
        }
    }

    void check_combinations() const
    {
        if (!options_.posted_depths.empty() || !options_.unexpected_depths.empty()) {
            if (options_.matching == Matching::untagged)
                refuse("--posted and --unexpected need tags, so not --matching untagged");
            if (std::ranges::count(options_.workloads, Pattern::ping_pong, &Workload::pattern) == 0)
                refuse("--posted and --unexpected apply to latency, which --tests leaves out");
        }
        const auto has_crowd = [](const Workload* workload) {
            return is_insertion(workload->pattern) || workload->pattern == Pattern::crowd;
        };
        if (app_.count("--peers") > 0 && std::ranges::none_of(options_.workloads, has_crowd))
            refuse("--peers applies to insert, insertsym and crowd, which --tests leaves out");
        if (app_.count("--silent") > 0 &&
            std::ranges::count(options_.workloads, Pattern::silent, &Workload::pattern) == 0)
            refuse("--silent applies to silent, which --tests leaves out");
        if (options_.listen || options_.connect) {
            if (!std::ranges::all_of(options_.contestants, &Contestant::is_provider))
                refuse(
                    "floors and jobs are measured on one host, so not with --listen or --connect");
        } else if (options_.cpus.leader == options_.cpus.follower && app_.count("--cpus") == 0) {
            refuse("both sides spin, so they need two CPUs, and this process may use only one");
        }
        if (2 * options_.turn_time > options_.timeout)
            refuse("a --turn of " + format_duration(options_.turn_time) +
                   " needs a --timeout at least twice as long");
    }

    CLI::App app_{"Measures libfabric providers, which take turns within one run.", "weft_bench"};
    std::string group_;
    Options options_;
    std::vector<std::string> contestants_;
    std::vector<std::string> baselines_;
    bool with_floors_ = false;
    bool is_fresh_ = false;
    bool checks_all_ = false;
};

} // namespace

std::string Options::providers() const
{
    std::string list;
    for (const Contestant& contestant : contestants)
        list += (list.empty() ? "" : " ") + contestant.provider;
    return list;
}

std::optional<Options> parse_options(int argc, const char* const* argv)
{
    return Parser().parse(argc, argv);
}

} // namespace weft::bench
