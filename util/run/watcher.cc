#include "watcher.h"

#include "cli/socket.h"
#include "cli/text.h"

#include <sys/random.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <sys/un.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <filesystem>

namespace weft::run {
namespace {

using Folder = std::filesystem::path;
using Environment = std::map<std::string, std::string, std::less<>>;

constexpr const char* id_variable = "WEFT_RUN_ID"; // prov/weft/base/run_report.cc reads it.

// The variables in which each launcher gives a rank its number and the size of the job.
constexpr std::array<std::pair<const char*, const char*>, 3> rank_variables{
    {{"OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE"},
     {"PMI_RANK", "PMI_SIZE"},
     {"SLURM_PROCID", "SLURM_STEP_NUM_TASKS"}}};

struct LocalJob {
    std::vector<pid_t> processes;
    std::string program;
    std::string likely_cause;
};

int open_process(pid_t process)
{
    return static_cast<int>(syscall(SYS_pidfd_open, process, 0));
}

Environment environment_of(const Folder& process)
{
    Environment environment;
    const std::string text = contents_of(process / "environ");
    for (const std::string_view entry : split(text, '\0'))
        if (const std::size_t equals = entry.find('='); equals != std::string_view::npos)
            environment.emplace(entry.substr(0, equals), entry.substr(equals + 1));
    return environment;
}

// A rank in a container may not reach the socket, or may have an older plugin.
bool would_report(const Folder& process, Environment& environment)
{
    const auto shares = [&](const char* space) {
        std::error_code ignored;
        return equivalent(process / space, Folder("/proc/self") / space, ignored);
    };
    return environment[id_variable] == variable(id_variable) &&
           environment["FI_PROVIDER_PATH"] == variable("FI_PROVIDER_PATH") && shares("ns/net") &&
           shares("ns/mnt");
}

std::string likely_cause(Environment& environment, std::string_view libraries)
{
    const auto has = [&](std::string_view name) {
        return libraries.find(name) != std::string_view::npos;
    };
    const auto given = [&](const char* name) { return name + ('=' + environment[name]); };
    if (has("/libopen-pal")) {
        const std::string& pml = environment["OMPI_MCA_pml"];
        if (!pml.empty() && pml != "cm" && pml != "weft")
            return "Open MPI was given pml=" + pml + "; leave that out";
    } else if (const std::string& netmod = environment["MPIR_CVAR_CH4_NETMOD"];
               !netmod.empty() && lower_case(netmod) != "ofi") {
        return "MPICH was given " + given("MPIR_CVAR_CH4_NETMOD") + "; leave that out";
    } else if (environment.contains("I_MPI_INFO_NP") || environment.contains("I_MPI_ROOT")) {
        if (environment["I_MPI_FABRICS"] != "ofi")
            return "within one host Intel MPI uses its own shared memory, unless I_MPI_FABRICS=ofi";
    } else if (!environment.contains("MPIR_CVAR_NOLOCAL")) {
        return "within one host MPICH uses its own shared memory, unless MPIR_CVAR_NOLOCAL=1";
    }
    return "it ended before any rank sent to another, or its MPI chose another transport, which "
           "FI_LOG_LEVEL=info would show";
}

// Empty unless every rank of a job of two or more is running here, with an MPI library loaded.
std::optional<LocalJob> find_local_job()
{
    LocalJob job;
    std::set<std::string> ranks;
    std::size_t size = 2;
    for (const auto& entry : std::filesystem::directory_iterator("/proc")) {
        const Folder& process = entry.path();
        const auto pid = static_cast<pid_t>(std::strtol(process.filename().c_str(), nullptr, 10));
        if (pid == 0)
            continue;
        Environment environment = environment_of(process);
        const auto* names = std::ranges::find_if(
            rank_variables, [&](const auto& pair) { return environment.contains(pair.first); });
        if (names == rank_variables.end() || !would_report(process, environment))
            continue;
        const std::string libraries = contents_of(process / "maps");
        const std::size_t given = std::strtoul(environment[names->second].c_str(), nullptr, 10);
        if (given == 0 || libraries.find("/libmpi") == std::string::npos)
            continue;
        ranks.insert(environment[names->first]);
        size = std::max(size, given);
        job.processes.push_back(pid);
        job.program = trimmed(contents_of(process / "comm"));
        job.likely_cause = likely_cause(environment, libraries);
    }
    return ranks.size() == size ? std::optional(job) : std::nullopt;
}

void watch(int reports, int launcher)
{
    // Most jobs report soon, and a search of /proc is not free. So searches get ever rarer.
    std::optional<LocalJob> job;
    std::array<pollfd, 2> watched{{{reports, POLLIN, 0}, {launcher, POLLIN, 0}}};
    for (Duration pause = std::chrono::milliseconds(20); !job; pause += pause / 4) {
        if (poll_until(watched, Clock::now() + pause))
            return;
        job = find_local_job();
    }
    for (const pid_t process : job->processes) {
        watched[1].fd = open_process(process);
        if (watched[1].fd >= 0)
            poll_until(watched, never);
        else if (errno != ESRCH)
            return;
        close(watched[1].fd);
    }
    if (!poll_until(std::span(watched).first(1), Clock::now()))
        tell_user("weft carried nothing for " + job->program + ": " + job->likely_cause);
}

// Anyone on the host can send to it, and all that this does is to silence the watcher.
int listen_for_reports(const std::string& id)
{
    sockaddr_un address{.sun_family = AF_UNIX, .sun_path = {}};
    const std::size_t length =
        ("weft_run." + id).copy(address.sun_path + 1, sizeof address.sun_path - 1);
    const int reports = socket(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC, 0);
    const auto size = static_cast<socklen_t>(offsetof(sockaddr_un, sun_path) + 1 + length);
    return bind(reports, reinterpret_cast<const sockaddr*>(&address), size) == 0 ? reports : -1;
}

} // namespace

void start_watcher(Launch& launch)
{
    std::uint64_t id = 0;
    if (getrandom(&id, sizeof id, GRND_NONBLOCK) != sizeof id)
        return;
    launch.set(id_variable, hex(id));
    const int reports = listen_for_reports(hex(id));
    const int launcher = open_process(getpid());
    // Either has taken the place of a standard stream, or failed.
    if (std::min(reports, launcher) <= STDERR_FILENO)
        return;

    // A grandchild, since the launcher expects to have no children but its own.
    if (const pid_t child = fork(); child != 0) {
        if (child > 0)
            waitpid(child, nullptr, 0);
        return;
    }
    if (fork() == 0) {
        close(STDIN_FILENO);
        close(STDOUT_FILENO);
        try {
            watch(reports, launcher);
        } catch (const std::exception&) { // Then it cannot know, and is silent.
            _exit(EXIT_FAILURE);
        }
    }
    _exit(EXIT_SUCCESS);
}

} // namespace weft::run
