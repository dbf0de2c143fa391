#include "options.h"

#include "cli/command_line.h"
#include "cli/fabric.h"
#include "cli/text.h"

#include <algorithm>

namespace weft::bench {
namespace {

constexpr std::uint64_t max_rounds = 100'000;

constexpr const char* examples = R"(Examples:
  weft_bench --floors shm weft
  weft_bench --tests bandwidth --sizes 1:1M tcp weft,FI_WEFT_LINKS=tcp
  weft_bench --tests latency,bandwidth --sizes 1:4M --plot speed.svg shm weft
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
        line_.operands("contestant", contestants_,
                       "PROVIDER[,NAME=VALUE]..., job:NAME=COMMAND, floor:line, floor:socket or "
                       "floor:memcpy");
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
        if (!line_.parse(argc, argv))
            return std::nullopt;
        if (checks_all_ || is_fresh_)
            options_.buffers = checks_all_ ? Buffers::checked : Buffers::fresh;
        add_contestants();
        check_combinations();
        return options_;
    }

private:
    using Text = std::string_view;

    void add_work_options()
    {
        line_.section("What to measure");
        line_.option(
            "-t,--tests", "LIST",
            "Of latency, rate, bandwidth, exchange, duplex, put, get, fetch-add, passive, insert, "
            "insertsym, crowd, silent, contexts, strided, barrier, broadcast, allreduce, allgather "
            "and alltoall (the first three)",
            [this](Text text) { options_.workloads = parse_workloads(text); });
        line_.option("-s,--sizes", "LIST",
                     "Such as 8, 1:1M or 8,4k,1MiB (8; for bandwidth, duplex, put and get 1M)",
                     [this](Text text) { options_.sizes = parse_sizes(text, max_size); });
        line_.option("--header", "SIZE", "Send a header ahead of each payload, as two iovecs",
                     [this](Text text) { options_.header = parse_size(text, max_header); });
        line_.option("-w,--window", "COUNT",
                     "Messages, puts or gets in flight while streaming (64)",
                     [this](Text text) { options_.window = parse_count(text, 1, max_window); });
        line_.option("--posted", "LIST", "Also take latency behind so many unmatched receives",
                     [this](Text text) { options_.posted_depths = parse_counts(text, max_depth); });
        line_.option(
            "--unexpected", "LIST", "Also take latency behind so many unexpected messages",
            [this](Text text) { options_.unexpected_depths = parse_counts(text, max_depth); });
        line_.option("--peers", "LIST", "Made-up peers for insert, insertsym and crowd (300k)",
                     [this](Text text) { options_.crowds = parse_counts(text, max_peers); });
        line_.option("--silent", "LIST", "Connected peers for silent (256)", [this](Text text) {
            options_.silent_counts = parse_counts(text, max_silent_peers);
        });
        line_.flag("--fresh", is_fresh_,
                   "Write each message before it is sent, and read it afterwards");
        line_.flag("--device", options_.on_device, "Keep the payloads on the first CUDA device");
        line_.option("--matching", "KIND", "masked, exact or untagged (masked)", [this](Text text) {
            options_.matching = static_cast<Matching>(index_of(text, matching_names));
        });
        line_.option(
            "--threading", "MODEL", "domain, completion or safe (domain)", [this](Text text) {
                options_.threading = static_cast<Threading>(index_of(text, threading_names));
            });
        line_.flag("-f,--floors", with_floors_, "Add the three floors to the contestants");
    }

    void add_method_options()
    {
        line_.section("How to measure and report");
        line_.repeated_option("-b,--baseline", "CONTESTANT",
                              "Compare those after it with this one, not with the first",
                              [this](Text text) { baselines_.emplace_back(text); });
        line_.option("-r,--rounds", "COUNT", "Turns for each contestant (21)",
                     [this](Text text) { options_.rounds = parse_count(text, 1, max_rounds); });
        line_.option("--turn", "TIME", "Timed length of a turn (5ms)",
                     [this](Text text) { options_.turn_time = parse_duration(text); });
        line_.flag("-c,--check", checks_all_,
                   "Check every byte of every message, within the timing");
        line_.flag("-j,--json", options_.json, "Print JSON, not a table");
        line_.flag("--csv", options_.csv, "Print CSV, not a table");
        line_.exclusive({"--json", "--csv"});
        line_.option("--plot", "FILE", "Also draw the results in this SVG file",
                     [this](Text text) { options_.plot = text; });
    }

    void add_host_options()
    {
        line_.section("Where to run");
        line_.option("--listen", "[HOST:]PORT", "Serve one run of a client",
                     [this](Text text) { options_.listen = HostPort::parse(text); });
        line_.option("--connect", "HOST:PORT", "Run against that server",
                     [this](Text text) { options_.connect = HostPort::parse_with_host(text); });
        line_.exclusive({"--listen", "--connect"});
        line_.exclusive({"--listen", "--plot"});
        line_.option("--source", "ADDRESS",
                     "For network providers to bind to, or any (see the manual)",
                     [this](Text text) { options_.source = text; });
        line_.option("--cpus", "A,B", "Pin the two sides to these (the first two cores)",
                     [this](Text text) { options_.cpus = Cpus::parse(text); });
        line_.option("--timeout", "TIME", "Give up on a partner or a turn after this long (30s)",
                     [this](Text text) { options_.timeout = parse_duration(text); });
    }

    void add_contestants()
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
        for (Contestant& contestant : entered)
            contestant.hide_key();
    }

    void check_device() const
    {
        for (const Workload* workload : options_.workloads)
            if (workload->pattern > Pattern::get)
                refuse("--device applies to latency, rate, bandwidth, exchange, duplex, put and "
                       "get, not " +
                       std::string(workload->name));
        if (!std::ranges::all_of(options_.contestants, &Contestant::is_provider))
            refuse("floors and jobs use the host's memory, so not with --device");
    }

    void check_combinations() const
    {
        if (options_.on_device)
            check_device();
        if (!options_.posted_depths.empty() || !options_.unexpected_depths.empty()) {
            if (options_.matching == Matching::untagged)
                refuse("--posted and --unexpected need tags, so not --matching untagged");
            if (std::ranges::count(options_.workloads, Pattern::ping_pong, &Workload::pattern) == 0)
                refuse("--posted and --unexpected apply to latency, which --tests leaves out");
        }
        const auto has_crowd = [](const Workload* workload) {
            return is_insertion(workload->pattern) || workload->pattern == Pattern::crowd;
        };
        if (line_.has("--peers") && std::ranges::none_of(options_.workloads, has_crowd))
            refuse("--peers applies to insert, insertsym and crowd, which --tests leaves out");
        if (line_.has("--silent") &&
            std::ranges::count(options_.workloads, Pattern::silent, &Workload::pattern) == 0)
            refuse("--silent applies to silent, which --tests leaves out");
        if (options_.listen || options_.connect) {
            if (!std::ranges::all_of(options_.contestants, &Contestant::is_provider))
                refuse(
                    "floors and jobs are measured on one host, so not with --listen or --connect");
        } else if (options_.cpus.leader == options_.cpus.follower && !line_.has("--cpus")) {
            refuse("both sides spin, so they need two CPUs, and this process may use only one");
        }
        if (2 * options_.turn_time > options_.timeout)
            refuse("a --turn of " + format_duration(options_.turn_time) +
                   " needs a --timeout at least twice as long");
    }

    CommandLine line_{"weft_bench",
                      "Measures libfabric providers, which take turns within one run.", examples,
                      [] { return " on libfabric " + running_libfabric_version(); }};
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
