#include "process.h"

#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <cstdlib>
#include <iostream>
#include <thread>

namespace weft::bench {

Process::Process(const std::function<Status()>& body)
{
    std::cout.flush(); // Or the child would print it again.
    const pid_t parent = getpid();
    pid_ = check_system(fork(), "start a process");
    if (pid_ != 0)
        return;

    prctl(PR_SET_PDEATHSIG, SIGTERM);
    const bool orphaned_already = getppid() != parent;
    // Unwinding into the caller would destroy the child's copies of its siblings, and kill them.
    const auto run = [&]() noexcept { return orphaned_already ? Status::failed : body(); };
    std::exit(static_cast<int>(run()));
}

Process::~Process()
{
    if (ends_by(Clock::now()))
        return;
    // Ask first: providers catch SIGTERM to remove their files from /dev/shm.
    kill(pid_, SIGTERM);
    kill(pid_, SIGCONT);
    if (!ends_by(Clock::now() + std::chrono::seconds(1))) {
        kill(pid_, SIGKILL);
        waitpid(pid_, nullptr, 0);
    }
}

bool Process::ends_by(Deadline deadline)
{
    while (!wait_status_) {
        // The call fails only if SIGCHLD is ignored and the child has gone without a status.
        if (int status = 0; waitpid(pid_, &status, WNOHANG) != 0)
            wait_status_ = status;
        else if (Clock::now() >= deadline)
            return false;
        else
            std::this_thread::sleep_for(std::chrono::milliseconds(1));
    }
    return true;
}

void Process::check_exit() const
{
    const int status = wait_status_.value_or(0);
    const std::string subject = "process " + std::to_string(pid_);
    if (WIFSIGNALED(status))
        throw Failure(subject + " died: " + strsignal(WTERMSIG(status)));
    if (const int code = WEXITSTATUS(status); code != 0) {
        const bool is_ours = code <= static_cast<int>(Status::last);
        throw Failure(is_ours ? static_cast<Status>(code) : Status::failed,
                      subject + " exited with status " + std::to_string(code));
    }
}

} // namespace weft::bench
