#include "child.h"

#include "cli/text.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <functional>
#include <thread>

namespace weft::verbs_report {
namespace {

volatile std::sig_atomic_t caught_signal = 0;

pid_t spawn(Words command, int signal_if_orphaned, const std::function<void()>& prepare)
{
    const pid_t parent = getpid();
    const pid_t pid = check_system(fork(), "start a process");
    if (pid != 0)
        return pid;

    prctl(PR_SET_PDEATHSIG, signal_if_orphaned);
    if (getppid() != parent)
        _exit(1);
    std::signal(SIGPIPE, SIG_DFL);
    prepare();
    std::vector<char*> arguments;
    for (std::string& word : command)
        arguments.push_back(word.data());
    arguments.push_back(nullptr);
    execvp(arguments.front(), arguments.data());
    const char* cause = std::strerror(errno);
    tell_user("cannot run " + command.front() + ": " + cause);
    _exit(127);
}

int open_spool()
{
    const int spool = check_system(memfd_create("output", MFD_CLOEXEC), "keep a program's output");
    fcntl(spool, F_SETFL, O_APPEND); // Several processes write to it.
    return spool;
}

std::string read_spool(int spool)
{
    return contents_of("/proc/self/fd/" + std::to_string(spool));
}

} // namespace

void catch_signals()
{
    std::signal(SIGPIPE, SIG_IGN);
    std::signal(SIGCHLD, SIG_DFL);
    for (const int number : {SIGINT, SIGTERM, SIGHUP, SIGQUIT})
        if (std::signal(number, [](int caught) { caught_signal = caught; }) == SIG_IGN)
            std::signal(number, SIG_IGN); // as under nohup
}

void check_signals()
{
    if (caught_signal != 0)
        throw Failure(std::string("stopped by a signal: ") + strsignal(caught_signal));
}

Child::Child(const Words& command, const Words& settings)
    : output_(open_spool()), log_(open_spool())
{
    pid_ = spawn(command, SIGKILL, [&] {
        setpgid(0, 0);
        dup2(open("/dev/null", O_RDONLY | O_CLOEXEC), STDIN_FILENO);
        dup2(output_, STDOUT_FILENO);
        dup2(log_, STDERR_FILENO);
        for (const std::string& setting : settings) {
            const std::size_t sign = setting.find('=');
            setenv(setting.substr(0, sign).c_str(), setting.c_str() + sign + 1, 1);
        }
    });
    setpgid(pid_, pid_); // Either process may get there first.
}

Child::Child(const Words& command, const Socket& socket) : is_launcher_(true)
{
    pid_ = spawn(command, SIGTERM, [&] {
        fcntl(socket.fd(), F_SETFL, 0);
        dup2(socket.fd(), STDIN_FILENO);
        dup2(socket.fd(), STDOUT_FILENO);
    });
}

Child::~Child()
{
    using namespace std::chrono_literals;
    // A launcher ends by itself once the partner has cleaned up.
    if (is_launcher_ && !ends_within(3s)) {
        kill(pid_, SIGTERM);
        std::ignore = ends_within(2s);
    }
    kill(is_launcher_ ? pid_ : -pid_, SIGKILL);
    // A process that is stuck in a driver may never end.
    if (ends_within(5s))
        waitpid(pid_, nullptr, 0);
    if (!is_launcher_) {
        close(output_);
        close(log_);
    }
}

// It leaves the child unreaped, so that no other process can get its id before the destructor.
std::optional<int> Child::status() const
{
    siginfo_t end{};
    waitid(P_PID, static_cast<id_t>(pid_), &end, WEXITED | WNOHANG | WNOWAIT);
    if (end.si_pid == 0)
        return std::nullopt;
    return end.si_status + (end.si_code == CLD_EXITED ? 0 : 128);
}

bool Child::ends_within(Duration time) const
{
    const Deadline deadline = Clock::now() + time;
    while (!status() && Clock::now() < deadline)
        std::this_thread::sleep_for(glance);
    return status().has_value();
}

std::string Child::output() const
{
    return read_spool(output_);
}

std::string Child::log() const
{
    return read_spool(log_);
}

} // namespace weft::verbs_report
