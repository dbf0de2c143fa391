// weft_run starts an MPI job on weft, whichever MPI it is.
#include "cli/command_line.h"
#include "cli/text.h"
#include "launchers.h"
#include "script.h"
#include "watcher.h"

#include <unistd.h>

#include <iostream>
#include <span>

namespace weft::run {
namespace {

constexpr const char* footer = R"--(Examples:
  weft_run mpirun -np 4 ./program
  weft_run srun -n 4 ./program
  eval "$(weft_run --env)"
  weft_run --env --syntax lua /opt/mpich/bin/mpiexec

Exit status: the launcher's, or 2 bad arguments, 3 plugin not found, 126 or 127 no launcher.)--";

struct Options {
    bool prints = false;
    Syntax syntax = Syntax::sh;
    Words command;
};

std::optional<Options> parse_options(int argc, const char* const* argv)
{
    // All that follows the launcher is the launcher's.
    int own = 1;
    while (own < argc && argv[own][0] == '-')
        own = std::min(argc, own + (argv[own] == std::string_view("--syntax") ? 2 : 1));

    for (const std::string_view word : std::span(argv + 1, argv + own)) {
        if (word == "-n" || word.ends_with("-np") || word.ends_with("-host"))
            throw Failure(Status::usage,
                          "name the launcher first, as in: weft_run mpirun -np 4 ./program");
    }

    Options options;
    CommandLine line("weft_run", "Runs an MPI job on weft.", footer);
    line.flag("--env", options.prints, "Print the settings for this launcher, and run nothing");
    line.option("--syntax", "NAME", "Of those settings: sh, tcl or lua (sh)",
                [&](std::string_view text) {
                    options.syntax = static_cast<Syntax>(index_of(text, syntax_names));
                });
    line.operands("COMMAND", options.command, "A launcher, such as mpirun, and its arguments");
    if (!line.parse(own, argv))
        return std::nullopt;
    options.command.assign(argv + own, argv + argc);
    if (options.prints && options.command.size() > 1)
        throw Failure(Status::usage, "--env takes a launcher, but not its arguments");
    if (!options.prints && line.has("--syntax"))
        throw Failure(Status::usage, "--syntax needs --env");
    if (!options.prints && options.command.empty())
        throw Failure(Status::usage, "give a command, such as: weft_run mpirun -np 4 ./program");
    return options;
}

// With the statuses that a shell would give.
[[noreturn]] void fail_to_run(const std::string& name, int error)
{
    tell_user("cannot run " + name + ": " + std::strerror(error));
    std::exit(error == ENOENT ? 127 : 126);
}

[[noreturn]] void become(Words& command)
{
    std::vector<char*> arguments(command.size() + 1);
    std::ranges::transform(command, arguments.begin(), [](auto& word) { return word.data(); });
    execvp(command[0].c_str(), arguments.data());
    fail_to_run(command[0], errno);
}

Status run(int argc, const char* const* argv)
{
    const std::optional<Options> options = parse_options(argc, argv);
    if (!options)
        return Status::success;
    std::filesystem::path program;
    if (!options->command.empty()) {
        const std::string& name = options->command[0];
        program = find_program(name);
        if (program.empty())
            fail_to_run(name, access(name.c_str(), F_OK) == 0 ? EACCES : ENOENT);
    }
    const Launcher launcher = recognise(program);

    Launch launch{options->prints ? Words{} : options->command, {}};
    select_weft(launch, launcher);
    if (!options->prints)
        start_watcher(launch);
    pass_to_other_hosts(launch, launcher);
    if (!options->prints)
        become(launch.command);
    for (const auto& [name, value] : launch.settings)
        std::cout << assignment(options->syntax, name, value) << '\n';
    return Status::success;
}

} // namespace
} // namespace weft::run

int main(int argc, char** argv)
{
    return weft::run_program([&] { return weft::run::run(argc, argv); });
}
