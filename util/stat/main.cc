// weft_stat shows what running processes do on weft, from outside.
#include "cli/command_line.h"
#include "cli/terminal.h"
#include "cli/text.h"
#include "pages.h"
#include "reports.h"
#include "screen.h"
#include "views.h"

#include <sys/resource.h>
#include <unistd.h>

#include <csignal>
#include <iostream>
#include <thread>
#include <utility>

namespace weft::stat {
namespace {

constexpr const char* footer = R"(Examples:
  weft_stat                  a live view of your processes on this host
  weft_stat --waiting        what a stuck job waits for
  pdsh -w 'node[1-4]' weft_stat --waiting --json | weft_stat --join
                             the same, for a job on several hosts
  weft_stat --json 4711      one process, for a program

Exit status: 0 done, 1 failed, 2 bad arguments, 3 no endpoint found.)";

constexpr const char* nobody = "no process that you may look into has a weft endpoint open";

struct Options {
    std::vector<pid_t> pids;
    std::vector<std::string> reports; // to join
    Duration interval = std::chrono::seconds(1);
    std::size_t most_peers = 8;
    bool waiting = false;
    bool once = false;
    bool json = false;
    bool prometheus = false;
};

std::optional<Options> parse_options(int argc, const char* const* argv)
{
    Options options;
    std::vector<std::string> operands;
    bool joins = false;
    CommandLine line("weft_stat", "Shows the traffic and the queues of running processes on weft.",
                     footer);
    line.operands("pid", operands, "Processes to read (all that you may), or files for --join");
    line.flag("-w,--waiting", options.waiting,
              "List the receives and messages that wait for a match");
    line.flag("--join", joins, "Show several hosts' JSON reports as one, from files or stdin");
    line.flag("-1,--once", options.once, "Print one table, also on a terminal");
    line.flag("-j,--json", options.json, "Print JSON, once");
    line.flag("--prometheus", options.prometheus, "Print Prometheus text, once");
    line.option("-i,--interval", "TIME", "Between the readings that give a rate (1s)",
                [&](std::string_view text) { options.interval = parse_duration(text); });
    line.option(
        "-p,--peers", "COUNT", "The busiest so many in the table, for each endpoint (8)",
        [&](std::string_view text) { options.most_peers = parse_count(text, 0, page::most_rows); });
    line.exclusive({"--json", "--prometheus"});
    line.exclusive({"--waiting", "--prometheus"});
    line.exclusive({"--join", "--prometheus"});
    if (!line.parse(argc, argv))
        return std::nullopt;
    if (joins) {
        options.reports = operands.empty() ? std::vector<std::string>{"-"} : operands;
        return options;
    }
    for (const std::string& list : operands) {
        for (const std::string_view text : split(list, ',')) {
            if (text.find_first_not_of("0123456789 ") != std::string_view::npos)
                throw Failure(Status::usage, '"' + std::string(text) + "\" is not a process id");
            const auto pid = static_cast<pid_t>(parse_count(text, 1, INT32_MAX));
            if (kill(pid, 0) != 0 && errno == ESRCH)
                throw Failure(Status::unavailable, "there is no process " + std::to_string(pid));
            options.pids.push_back(pid);
        }
    }
    return options;
}

Status show_live(const Options& options)
{
    const Screen screen;
    const std::string title =
        paint("weft_stat: every " + format_duration(options.interval) + "; q ends it", Colour::dim);
    Sample earlier;
    do {
        Sample sample = take_sample(options.pids, false);
        add_rates(sample, earlier);
        Screen::draw(title + '\n' +
                     (sample.empty() ? std::string(nobody) + '\n'
                                     : traffic_table(sample, options.most_peers, Screen::width())));
        earlier = std::move(sample);
    } while (std::cout && screen.await(options.interval));
    return Status::success;
}

Status show_once(const Options& options)
{
    Sample sample = take_sample(options.pids, options.waiting);
    if (!sample.empty() && !options.waiting && !options.prometheus) {
        std::this_thread::sleep_for(options.interval);
        const Sample earlier = std::exchange(sample, take_sample(options.pids, false));
        add_rates(sample, earlier);
    }
    if (options.json)
        print_json(sample, options.waiting);
    else if (options.prometheus)
        print_prometheus(sample);
    else if (!sample.empty())
        std::cout << (options.waiting ? waiting_table(sample)
                                      : traffic_table(sample, options.most_peers));
    if (!sample.empty())
        return Status::success;
    tell_user(options.pids.empty() ? nobody : "no such process has a weft endpoint open");
    return Status::unavailable;
}

Status show_joined(const Options& options)
{
    std::ios::sync_with_stdio(false); // or std::cin would read a byte at a time
    const Sample sample = join_reports(options.reports);
    if (options.json)
        print_json(sample, true);
    else
        std::cout << waiting_table(sample);
    if (!sample.empty())
        return Status::success;
    tell_user("the reports hold no endpoint");
    return Status::unavailable;
}

Status run(int argc, const char* const* argv)
{
    const std::optional<Options> options = parse_options(argc, argv);
    if (!options)
        return Status::success;
    if (!options->reports.empty())
        return show_joined(*options);
    // Every page stays open while its endpoint is asked.
    if (rlimit limit{}; getrlimit(RLIMIT_NOFILE, &limit) == 0) {
        limit.rlim_cur = limit.rlim_max;
        setrlimit(RLIMIT_NOFILE, &limit);
    }
    const bool is_live =
        !options->once && !options->json && !options->prometheus && !options->waiting;
    return is_live && is_terminal(STDOUT_FILENO) ? show_live(*options) : show_once(*options);
}

} // namespace
} // namespace weft::stat

int main(int argc, char** argv)
{
    return weft::run_program([&] { return weft::stat::run(argc, argv); });
}
