#include "process.h"

#include "mirror.h"
#include "wait.h"

#include <dirent.h>
#include <fcntl.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <poll.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <chrono>
#include <csignal>
#include <cstdio>
#include <cstring>

namespace weft::test {
namespace {

// The entries of a /proc folder whose names are numbers.
std::vector<int> numbers_in(const char* path)
{
    DIR* folder = opendir(path);
    CHECK(folder != nullptr);
    std::vector<int> numbers;
    while (const dirent* entry = readdir(folder))
        if (entry->d_name[0] != '.')
            numbers.push_back(std::stoi(entry->d_name));
    closedir(folder);
    return numbers;
}

} // namespace

Descriptor::Descriptor(int fd, Where where) : fd_{fd}
{
    if (fd < 0)
        fail(std::strerror(errno), where);
}

Descriptor::~Descriptor()
{
    close(fd_);
}

// A leading byte tells an empty message from the end of the stream.
void Channel::write(ByteView message) const
{
    Bytes packet(1 + message.size());
    std::copy(message.begin(), message.end(), packet.begin() + 1);
    CHECK_EQ(send(socket_.get(), packet.data(), packet.size(), MSG_NOSIGNAL), packet.size());
}

Bytes Channel::read(Where where) const
{
    Bytes packet(4 * KiB);
    ssize_t size = 0;
    wait_until(
        [&] {
            size = recv(socket_.get(), packet.data(), packet.size(), MSG_DONTWAIT);
            return size >= 0 || errno != EAGAIN;
        },
        where);
    if (size <= 0)
        fail("the other process has gone", where);
    return {packet.begin() + 1, packet.begin() + size};
}

void Channel::sleep_until_readable(Where where) const
{
    if (!is_readable(socket_.get(), 3 * patience_ms))
        fail("the other process has said nothing", where);
}

Process::Process(const Body& body, Ending ending) : Process{start(body, ending)} {}

Process::Started Process::start(const Body& body, Ending ending)
{
    std::array<int, 2> sockets{};
    CHECK_EQ(socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, sockets.data()), 0);
    const Channel childs_end{sockets[1]};

    std::fflush(nullptr);
    const pid_t pid = fork();
    CHECK_GE(pid, 0);
    if (pid == 0) {
        prctl(PR_SET_PDEATHSIG, SIGKILL);
        close(sockets[0]);
        detach_all();
        const int status = status_of([&] { body(childs_end); });
        if (ending == Ending::abrupt)
            _exit(status);
        std::exit(status);
    }
    return {pid, sockets[0]};
}

Process::~Process()
{
    kill();
}

bool Process::has_ended() const
{
    siginfo_t ended{};
    return pid_ == 0 || waitid(P_PID, pid_, &ended, WEXITED | WNOHANG | WNOWAIT) != 0 ||
           ended.si_pid != 0;
}

void Process::join(Where where)
{
    int status = 0;
    wait_until([&] { return waitpid(pid_, &status, WNOHANG) == pid_; }, where);
    pid_ = 0;
    if (WIFSIGNALED(status))
        fail(std::string{"the child ended by a signal: "} + strsignal(WTERMSIG(status)), where);
    if (WEXITSTATUS(status) == skipped_status)
        skip_like_child();
    if (WEXITSTATUS(status) != 0)
        fail("the child exited with status " + std::to_string(WEXITSTATUS(status)), where);
}

bool Process::kill()
{
    if (pid_ == 0)
        return false;
    ::kill(pid_, SIGKILL);
    int status = 0;
    TEMP_FAILURE_RETRY(waitpid(pid_, &status, 0));
    pid_ = 0;
    return WIFSIGNALED(status) && WTERMSIG(status) == SIGKILL;
}

void Process::stop() const
{
    CHECK_GT(pid_, 0);
    CHECK_EQ(::kill(pid_, SIGSTOP), 0);
    await_stop();
}

void Process::await_stop() const
{
    int status = 0;
    CHECK_EQ(waitpid(pid_, &status, WUNTRACED), pid_);
    CHECK(WIFSTOPPED(status));
}

void Process::resume() const
{
    CHECK_GT(pid_, 0);
    CHECK_EQ(::kill(pid_, SIGCONT), 0);
}

void run_afresh(const std::function<void()>& turn)
{
    if (!runs_on_device())
        return turn();
    Process own{[&](const Channel&) { turn(); }};
    while (!own.has_ended()) // The case's limit holds.
        sleep_ms(1);
    own.join();
}

bool is_readable(int fd, int timeout_ms)
{
    using namespace std::chrono;
    const auto deadline = steady_clock::now() + milliseconds{timeout_ms};
    pollfd watched{fd, POLLIN, 0};
    while (poll(&watched, 1, timeout_ms) < 0) {
        CHECK_EQ(errno, EINTR);
        const auto left = ceil<milliseconds>(deadline - steady_clock::now());
        timeout_ms = std::max(static_cast<int>(left.count()), 0);
    }
    CHECK_EQ(watched.revents & POLLNVAL, 0);
    return watched.revents != 0;
}

void await_sleep_of(pid_t thread, Where where)
{
    const std::string path = "/proc/" + std::to_string(thread) + "/stat";
    wait_until([&] { return contents_of(path).find(") S ") != std::string::npos; }, where);
}

void poll_forever()
{
    for (;;)
        settle();
}

void sleep_forever()
{
    for (;;)
        pause();
}

std::string stderr_of(const std::function<void()>& body)
{
    const Descriptor file{memfd_create("stderr", MFD_CLOEXEC)};
    {
        struct Restore {
            Descriptor original{dup(STDERR_FILENO)};
            ~Restore() { dup2(original.get(), STDERR_FILENO); }
        } const restore;
        CHECK_EQ(dup2(file.get(), STDERR_FILENO), STDERR_FILENO);
        body();
    }
    std::string text(static_cast<std::size_t>(lseek(file.get(), 0, SEEK_END)), '\0');
    CHECK_EQ(pread(file.get(), text.data(), text.size(), 0), text.size());
    return text;
}

void deny_system_call(unsigned number, Refusal refusal)
{
    std::array<sock_filter, 4> filter{{
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(seccomp_data, nr)),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, number, 0, 1),
        BPF_STMT(BPF_RET | BPF_K,
                 refusal == Refusal::fatal ? SECCOMP_RET_KILL_PROCESS : SECCOMP_RET_ERRNO | EPERM),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
    }};
    const sock_fprog program{filter.size(), filter.data()};
    CHECK_EQ(prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0), 0);
    if (prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &program) != 0)
        skip(std::string{"needs seccomp: "} + std::strerror(errno));
}

std::string contents_of(const std::string& path)
{
    const Note note{"file", path};
    const Descriptor file{open(path.c_str(), O_RDONLY | O_CLOEXEC)};
    std::string text;
    std::array<char, 4 * KiB> piece;
    for (ssize_t size = 0; (size = ::read(file.get(), piece.data(), piece.size())) > 0;)
        text.append(piece.data(), size);
    return text;
}

std::string path_of(int fd)
{
    return "/proc/self/fd/" + std::to_string(fd);
}

std::string target_of(int fd)
{
    std::array<char, 256> target{};
    return readlink(path_of(fd).c_str(), target.data(), target.size() - 1) < 0 ? "" : target.data();
}

std::vector<int> open_descriptors(std::string_view prefix)
{
    std::vector<int> descriptors = numbers_in("/proc/self/fd");
    std::erase_if(descriptors, [&](int fd) {
        const std::string target = target_of(fd);
        return target.empty() || !target.starts_with(prefix);
    });
    return descriptors;
}

std::size_t thread_count()
{
    return numbers_in("/proc/self/task").size();
}

} // namespace weft::test
