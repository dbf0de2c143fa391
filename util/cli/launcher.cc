#include "launcher.h"

#include "socket.h"

#include <fcntl.h>
#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <csignal>

namespace weft {
namespace {

struct Signature {
    std::string_view mark; // What --version has just before the version.
    Mpi::Kind kind;
};

constexpr auto signatures = std::to_array<Signature>({
    {"(Open MPI) ", Mpi::Kind::open_mpi},
    {"(OpenRTE) ", Mpi::Kind::open_mpi},
    {"Intel(R) MPI Library for Linux* OS, Version ", Mpi::Kind::intel},
    {"HYDRA build details:\n    Version:", Mpi::Kind::mpich},
});

std::string version_text_of(std::string program)
{
    std::array<int, 2> ends{};
    check_system(pipe2(ends.data(), O_CLOEXEC), "make a pipe");
    const auto [reader, writer] = ends;
    posix_spawn_file_actions_t actions;
    posix_spawn_file_actions_init(&actions);
    for (const int output : {STDOUT_FILENO, STDERR_FILENO})
        posix_spawn_file_actions_adddup2(&actions, writer, output);
    posix_spawn_file_actions_addopen(&actions, STDIN_FILENO, "/dev/null", O_RDONLY, 0);
    std::string option = "--version";
    const std::array<char*, 3> arguments{program.data(), option.data(), nullptr};
    pid_t child = 0;
    const int error =
        posix_spawn(&child, program.c_str(), &actions, nullptr, arguments.data(), environ);
    posix_spawn_file_actions_destroy(&actions);
    close(writer);

    // Long enough for a launcher on a busy network file system.
    const Deadline deadline = Clock::now() + std::chrono::seconds(20);
    std::array<pollfd, 1> watched{{{reader, POLLIN, 0}}};
    std::string text;
    while (text.size() < 65536 && poll_until(watched, deadline)) {
        std::array<char, 4096> piece{};
        const ssize_t size = read(reader, piece.data(), piece.size());
        if (size <= 0)
            break;
        text.append(piece.data(), static_cast<std::size_t>(size));
    }
    close(reader);
    // It may be clearing up files, so it gets until the deadline to end.
    for (; error == 0 && waitpid(child, nullptr, WNOHANG) == 0; usleep(500))
        if (Clock::now() > deadline)
            kill(child, SIGKILL);
    return text;
}

std::string obstacle_to(const Mpi& mpi, std::string_view version_text)
{
    if (mpi.kind == Mpi::Kind::open_mpi && mpi.major_version() < 4)
        return "weft has been tried only with 4.1 and later";
    // Hydra shows the options that MPICH was configured with. The last one counts.
    constexpr std::string_view option = "--with-device=";
    const std::size_t start = version_text.rfind(option);
    if (mpi.kind != Mpi::Kind::mpich || start == std::string_view::npos)
        return "";
    const std::string_view rest = version_text.substr(start + option.size());
    const std::string_view device = rest.substr(0, rest.find_first_of("' \n"));
    if (device == "ch4" || device.find("ofi") != std::string_view::npos)
        return "";
    return "it was built on " + std::string(device) + ", and not on libfabric";
}

} // namespace

std::string Mpi::title() const
{
    constexpr std::array names{"Open MPI ", "MPICH ", "Intel MPI "};
    return names.at(static_cast<std::size_t>(kind)) + version;
}

std::optional<Mpi> identify_mpi(const std::filesystem::path& launcher)
{
    const std::string text = version_text_of(launcher);
    for (const Signature& signature : signatures) {
        const std::size_t mark = text.find(signature.mark);
        const std::size_t start = text.find_first_of(
            "0123456789", mark == std::string::npos ? mark : mark + signature.mark.size());
        if (start == std::string::npos)
            continue;
        std::error_code ignored;
        Mpi mpi{signature.kind,
                text.substr(start, text.find_first_not_of("0123456789.", start) - start),
                std::filesystem::canonical(launcher, ignored).parent_path().parent_path(), ""};
        mpi.obstacle = obstacle_to(mpi, text);
        return mpi;
    }
    return std::nullopt;
}

} // namespace weft
