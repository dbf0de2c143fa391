// weft_verbs_report checks and measures the verbs link between two hosts, and writes a report.
//
// It measures nothing itself. The leader (leader.h) runs the clients of weft_info and weft_bench,
// and has a copy of this program on the other host (partner.h) run their servers.
#include "cli/command_line.h"
#include "cli/text.h"
#include "leader.h"
#include "partner.h"

#include <unistd.h>

#include <cstdio>
#include <ctime>
#include <iostream>
#include <memory>

namespace weft::verbs_report {
namespace {

constexpr const char* footer = R"(Examples:
  weft_verbs_report node8
  weft_verbs_report --launcher 'srun -N1 -n1 -w' node8
  weft_verbs_report --listen 7471         (on node8, if nothing can start programs there)
  weft_verbs_report --connect node8:7471  (on another host)

Exit status: 0 every check passed, 1 one failed, 2 bad arguments.)";

// How the leader tells the copy that it starts what to do. No user types it.
constexpr std::string_view partner_flag = "--as-partner";

struct Options {
    Words hosts;
    Words launcher{"ssh"};
    std::string remote_program = sibling("weft_verbs_report");
    std::optional<HostPort> listen;
    std::optional<HostPort> connect;
    std::string output;
    Duration timeout = std::chrono::minutes(2);
    bool is_quick = false;
};

[[noreturn]] void refuse(const std::string& reason)
{
    throw Failure(Status::usage, reason);
}

std::string not_empty(std::string_view text)
{
    if (trimmed(text).empty())
        refuse("it is empty");
    return std::string(text);
}

std::string dated_file_name()
{
    std::array<char, 64> name{};
    const std::time_t now = std::time(nullptr);
    std::strftime(name.data(), name.size(), "weft-verbs-%Y%m%d-%H%M%S.md", std::localtime(&now));
    return name.data();
}

void check_hosts(const Options& options)
{
    const Words& hosts = options.hosts;
    if (options.listen || options.connect) {
        if (!hosts.empty())
            refuse('"' + hosts.front() + "\" is one host too many with --listen or --connect");
    } else if (hosts.size() != 1) {
        refuse("name one other host, as in: weft_verbs_report node8");
    } else if (hosts.front().empty() || hosts.front().starts_with('-')) {
        refuse('"' + hosts.front() + "\" is not the name of a host");
    }
}

std::optional<Options> parse_options(int argc, const char* const* argv)
{
    using Text = std::string_view;
    Options options;
    options.output = dated_file_name();
    CommandLine line("weft_verbs_report",
                     "Checks weft's verbs link between this host and another, measures it beside "
                     "verbs;ofi_rxm, and writes a report.",
                     footer);
    line.operands("HOST", options.hosts, "The other host");
    line.option("-l,--launcher", "COMMAND", "Reach HOST with this (ssh)", [&](Text text) {
        const std::string command = not_empty(text);
        options.launcher.clear();
        for (const Text word : split(command, ' '))
            if (!word.empty())
                options.launcher.emplace_back(word);
    });
    line.option("--remote-program", "PATH", "Where this program is on HOST (as here)",
                [&](Text text) { options.remote_program = not_empty(text); });
    line.option("--listen", "[HOST:]PORT", "Wait for one --connect, and be its other host",
                [&](Text text) { options.listen = HostPort::parse(text); });
    line.option("--connect", "HOST:PORT", "Use that listener as the other host",
                [&](Text text) { options.connect = HostPort::parse_with_host(text); });
    line.option("-o,--output", "FILE", "Write the report here (weft-verbs-DATE-TIME.md)",
                [&](Text text) { options.output = not_empty(text); });
    line.option("--timeout", "TIME", "For each step (2min)",
                [&](Text text) { options.timeout = parse_duration(text); });
    line.flag("-q,--quick", options.is_quick, "Make every check, but measure only roughly");
    line.exclusive({"--listen", "--connect", "--launcher"});
    line.exclusive({"--listen", "--connect", "--remote-program"});
    for (const char* leaders : {"--output", "--timeout", "--quick"})
        line.exclusive({"--listen", leaders});
    if (!line.parse(argc, argv))
        return std::nullopt;
    check_hosts(options);
    return options;
}

// Some launchers give their arguments to a shell, and some do not. All can start one, so the path
// goes to that shell's input. The settings follow it there, where ps does not show a key.
void lead_by_launcher(Leader& leader, const Options& options)
{
    Words command = options.launcher;
    command.insert(command.end(), {options.hosts.front(), "sh"});
    std::optional<Child> launcher; // It outlives the socket, whose closing ends the partner.
    const Socket socket = [&] {
        auto [ours, theirs] = Socket::local_pair();
        launcher.emplace(command, theirs);
        return std::move(ours);
    }();

    Channel partner(socket.fd(), socket.fd());
    try {
        socket.write_all("exec " + shell_word(options.remote_program) + ' ' +
                             std::string(partner_flag) + '\n',
                         Clock::now() + slack);
        // Until the partner speaks, the shell might read what is meant for it.
        partner.expect_greeting(options.timeout);
    } catch (const Failure& failure) {
        check_signals();
        throw failure.about(options.launcher.front() + " did not start " + options.remote_program +
                            " on " + options.hosts.front());
    }
    leader.run(partner, settings_to_pass_on());
}

void lead_by_socket(Leader& leader, const HostPort& address, Duration timeout)
{
    const Socket socket = [&] {
        try {
            return Socket::connect(address, Clock::now() + std::min(timeout, slack / 2));
        } catch (const Failure& failure) {
            throw Failure(failure.what() +
                          std::string("; start weft_verbs_report --listen there first"));
        }
    }();
    Channel partner(socket.fd(), socket.fd());
    partner.expect_greeting(timeout);
    leader.run(partner, {});
}

Status lead(const Options& options)
{
    // Opened first, so that no run is wasted on a bad name.
    const std::unique_ptr<std::FILE, int (*)(std::FILE*)> file(
        std::fopen(options.output.c_str(), "we"), std::fclose);
    if (!file)
        refuse("cannot write " + options.output + ": " + std::strerror(errno));

    catch_signals();
    Leader leader(options.timeout, options.is_quick);
    try {
        if (options.connect)
            lead_by_socket(leader, *options.connect, options.timeout);
        else
            lead_by_launcher(leader, options);
    } catch (const Failure& failure) {
        leader.fail("The run reaches its end", failure.what());
    }
    check_system(std::fputs(leader.report().c_str(), file.get()), "write " + options.output);
    check_system(std::fflush(file.get()), "write " + options.output);
    std::cout << "The report is in " << options.output << '\n';
    return leader.has_failed() ? Status::failed : Status::success;
}

Socket await_leader(const HostPort& address)
{
    const Socket listener = Socket::listen(address);
    tell_user("listening on " + listener.local_address().text());
    return listener.accept(never);
}

Status follow(Channel leader, bool takes_settings)
{
    catch_signals();
    leader.greet();
    serve(leader, takes_settings);
    return Status::success;
}

Status run(int argc, const char* const* argv)
{
    if (argc == 2 && argv[1] == partner_flag)
        return follow({STDIN_FILENO, STDOUT_FILENO}, true);
    const std::optional<Options> options = parse_options(argc, argv);
    if (!options)
        return Status::success;
    if (!options->listen)
        return lead(*options);
    const Socket socket = await_leader(*options->listen);
    return follow({socket.fd(), socket.fd()}, false);
}

} // namespace
} // namespace weft::verbs_report

int main(int argc, char** argv)
{
    return weft::run_program([&] { return weft::verbs_report::run(argc, argv); });
}
