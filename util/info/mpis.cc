#include "host.h"

#include "cli/socket.h"
#include "cli/text.h"

#include <fcntl.h>
#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <csignal>
#include <filesystem>
#include <set>

namespace weft::info {
namespace {

struct Mpi {
    std::string_view mark; // What its launcher's --version has just before the version.
    std::string_view major;
    const char* name;
    const char* variables;
    const char* options;
};

// weft_mpi(7) gives the reasons for these.
constexpr auto known_mpis = std::to_array<Mpi>({
    {"(Open MPI) ", "4.", "Open MPI", "",
     "--mca pml cm --mca mtl ofi --mca osc pt2pt,sm --mca mtl_ofi_provider_include weft"},
    {"(OpenRTE) ", "4.", "Open MPI", "",
     "--mca pml cm --mca mtl ofi --mca osc pt2pt,sm --mca mtl_ofi_provider_include weft"},
    {"(Open MPI) ", "", "Open MPI", "",
     "--mca pml cm --mca mtl ofi --mca osc rdma,sm --mca btl self,ofi "
     "--mca opal_common_ofi_provider_include weft"},
    {"Intel(R) MPI Library for Linux* OS, Version ", "", "Intel MPI",
     "I_MPI_OFI_PROVIDER=weft I_MPI_FABRICS=ofi ", ""},
    {"HYDRA build details:\n    Version:", "", "MPICH",
     "MPIR_CVAR_CH4_NETMOD=ofi MPIR_CVAR_NOLOCAL=1 ", ""},
});

std::string version_text_of(const std::string& launcher)
{
    const auto [reader, writer] = Socket::local_pair();
    posix_spawn_file_actions_t actions;
    posix_spawn_file_actions_init(&actions);
    posix_spawn_file_actions_addopen(&actions, STDIN_FILENO, "/dev/null", O_RDONLY, 0);
    for (const int output : {STDOUT_FILENO, STDERR_FILENO})
        posix_spawn_file_actions_adddup2(&actions, writer.fd(), output);
    std::string program = launcher;
    std::string option = "--version";
    const std::array<char*, 3> arguments{program.data(), option.data(), nullptr};
    pid_t child = 0;
    const int error =
        posix_spawn(&child, program.c_str(), &actions, nullptr, arguments.data(), environ);
    posix_spawn_file_actions_destroy(&actions);
    if (error != 0)
        return "";

    for (const Deadline deadline = Clock::now() + std::chrono::seconds(5);
         waitpid(child, nullptr, WNOHANG) == 0; usleep(2000))
        if (Clock::now() > deadline)
            kill(child, SIGKILL);
    std::string text(4096, '\0');
    text.resize(static_cast<std::size_t>(
        std::max<ssize_t>(read(reader.fd(), text.data(), text.size()), 0)));
    return text;
}

std::optional<Finding> identify_mpi(const std::string& launcher, const std::string& plugin_folder,
                                    const std::string& exports)
{
    const std::string text = version_text_of(launcher);
    for (const Mpi& mpi : known_mpis) {
        const std::size_t mark = text.find(mpi.mark);
        const std::size_t start = text.find_first_of(
            "0123456789", mark == std::string::npos ? mark : mark + mpi.mark.size());
        if (start == std::string::npos)
            continue;
        const std::string version =
            text.substr(start, text.find_first_not_of("0123456789.", start) - start);
        const std::string name = mpi.name + (' ' + version);
        const std::string_view kind = mpi.name;
        if (kind == "Open MPI" && std::strtol(version.c_str(), nullptr, 10) < 4)
            return Finding{name, Verdict::left_out, "",
                           "weft has been tried only with 4.1 and later"};
        if (kind == "MPICH" && text.find("ch4:ucx") != std::string::npos &&
            text.find("ofi") == std::string::npos)
            return Finding{name, Verdict::left_out, "",
                           "it was built on UCX, and not on libfabric"};
        if (!version.starts_with(mpi.major))
            continue;
        // Always with the path, since an MPI may bring a libfabric that looks elsewhere.
        std::string command = "FI_PROVIDER=weft FI_PROVIDER_PATH=" + shell_word(plugin_folder) +
                              ' ' + mpi.variables + shell_word(launcher) + ' ';
        // Only Open MPI has options, and it passes no variable to other hosts unasked.
        if (*mpi.options != '\0')
            command += exports + mpi.options + ' ';
        return Finding{name, Verdict::ok, command + "-np 4 ./program"};
    }
    return std::nullopt;
}

} // namespace

Section describe_mpis(const std::string& plugin_folder, const Section& settings)
{
    std::string exports = "-x FI_PROVIDER -x FI_PROVIDER_PATH ";
    for (const Finding& setting : settings.findings)
        if (setting.reason == "environment")
            exports += "-x " + setting.name + ' ';

    Section section{"mpi", "MPI libraries on PATH, with their command lines"};
    std::set<std::filesystem::path> asked;
    for (const std::string_view folder : split(variable("PATH"), ':')) {
        for (const char* name : {"mpirun", "mpiexec", "mpirun.openmpi", "mpiexec.mpich"}) {
            const std::string launcher = std::string(folder) + '/' + name;
            std::error_code ignored;
            if (!folder.starts_with('/') || access(launcher.c_str(), X_OK) != 0 ||
                !asked.insert(std::filesystem::canonical(launcher, ignored)).second)
                continue;
            const std::optional<Finding> mpi = identify_mpi(launcher, plugin_folder, exports);
            if (mpi && std::ranges::count(section.findings, mpi->name, &Finding::name) == 0)
                section.findings.push_back(*mpi);
        }
    }
    return section;
}

} // namespace weft::info
