// The main() of every test program: picks cases, and runs each in a process of its own.
#include "check.h"

#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <chrono>
#include <csetjmp>
#include <csignal>
#include <cstdarg>
#include <cstdint>
#include <cstdio>
#include <cstring>
#include <vector>

extern "C" {
#include <cmocka.h>
}
#undef fail // check.h has functions of these names.
#undef skip

namespace weft::test {
namespace {

struct Case {
    std::string name;
    std::function<void()> body;
    int limit_seconds;
};

std::vector<Case>& all_cases()
{
    static std::vector<Case> cases;
    return cases;
}

void (*preparation)() = nullptr;
const Case* running = nullptr;

// cmocka catches these and longjmps. A case gets back the handlers that the program started with,
// so that a crash leaves a core or a sanitizer's report.
struct CrashHandler {
    int signal;
    struct sigaction action {};
};
CrashHandler crash_handlers[] = {{SIGSEGV}, {SIGBUS}, {SIGFPE}, {SIGILL}, {SIGSYS}};

int status_of_case(const Case& test)
{
    return status_of([&] {
        test.body();
        report_parts_left_out();
    });
}

[[noreturn]] void become(const Case& test)
{
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    for (const CrashHandler& handler : crash_handlers)
        sigaction(handler.signal, &handler.action, nullptr);
    running = &test;
    std::exit(status_of_case(test));
}

int run_alone(std::string_view name)
{
    for (const Case& test : all_cases()) {
        if (test.name == name) {
            running = &test;
            return status_of_case(test);
        }
    }
    std::fputs("no case has that name; see --list\n", stderr);
    return EXIT_FAILURE;
}

int run_apart(const Case& test)
{
    std::fflush(nullptr);
    const pid_t pid = fork();
    if (pid == 0)
        become(test);
    if (pid < 0) {
        std::perror("fork");
        return EXIT_FAILURE;
    }

    const int limit =
        test.limit_seconds * (sanitized() || in_guest() ? 4 : 1) * (soaking() ? 10 : 1);
    const auto deadline = std::chrono::steady_clock::now() + std::chrono::seconds{limit};
    int status = 0;
    while (waitpid(pid, &status, WNOHANG) == 0) {
        if (std::chrono::steady_clock::now() > deadline) {
            std::fprintf(stderr, "still running after %d s\n", limit);
            kill(pid, SIGKILL);
            waitpid(pid, &status, 0);
            break;
        }
        usleep(1000);
    }
    if (WIFEXITED(status))
        return WEXITSTATUS(status);
    std::fprintf(stderr, "ended by a signal: %s\n", strsignal(WTERMSIG(status)));
    return EXIT_FAILURE;
}

// cmocka longjmps out of this frame, so it holds nothing with a destructor.
void run_case(void** state)
{
    const int status = run_apart(*static_cast<const Case*>(*state));
    if (status == skipped_status)
        _skip(__FILE__, __LINE__);
    else if (status != EXIT_SUCCESS)
        _fail(__FILE__, __LINE__);
}

int run(const char* program, std::vector<std::string_view> parts)
{
    if (parts.size() == 2 && parts[0] == "--alone")
        return run_alone(parts[1]);

    const bool list_only = std::erase(parts, "--list") != 0;
    // Among other parts, one that a renamed case no longer has would go unnoticed.
    for (const std::string_view part : parts) {
        const auto has_part = [&](const Case& test) {
            return test.name.find(part) != std::string::npos;
        };
        if (std::ranges::none_of(all_cases(), has_part)) {
            std::fprintf(stderr, "no case matches '%s'\nusage: %s [--list] [PART_OF_A_NAME...]\n",
                         std::string{part}.c_str(), program);
            return EXIT_FAILURE;
        }
    }

    std::vector<CMUnitTest> chosen;
    for (Case& test : all_cases()) {
        const auto in_name = [&](auto part) { return test.name.find(part) != std::string::npos; };
        if (parts.empty() || std::any_of(parts.begin(), parts.end(), in_name))
            chosen.push_back({test.name.c_str(), run_case, nullptr, nullptr, &test});
    }
    if (list_only) {
        for (const CMUnitTest& test : chosen)
            std::puts(test.name);
        return EXIT_SUCCESS;
    }

    if (preparation != nullptr)
        preparation();
    for (CrashHandler& handler : crash_handlers)
        sigaction(handler.signal, nullptr, &handler.action);
    const int failures =
        _cmocka_run_group_tests(program, chosen.data(), chosen.size(), nullptr, nullptr);
    return failures == 0 ? EXIT_SUCCESS : EXIT_FAILURE;
}

} // namespace

bool add_case(std::string name, std::function<void()> body, int limit_seconds)
{
    all_cases().push_back({std::move(name), std::move(body), limit_seconds});
    return true;
}

bool before_cases(void (*prepare)())
{
    preparation = prepare;
    return true;
}

void restart_with(const char* variable, const char* value)
{
    const char* current = std::getenv(variable);
    if (current != nullptr && std::strcmp(current, value) == 0)
        return;
    setenv(variable, value, 1);
    execl("/proc/self/exe", program_invocation_name, "--alone", running->name.c_str(), nullptr);
    fail(std::string{"cannot restart: "} + std::strerror(errno));
}

} // namespace weft::test

int main(int argc, char** argv)
{
    return weft::test::run(basename(argv[0]), {argv + 1, argv + argc});
}
