#include "base/log.h"

#include <rdma/providers/fi_log.h>

#include <atomic>
#include <cstdio>

#include "base/os/no_cancel.h"
#include "base/os/signals_blocked.h"

namespace weft::log {
namespace {

const fi_provider* attached = nullptr;
std::atomic<std::size_t> last_notice{0};

// stderr may be a pipe that nobody reads, or a file that has reached ulimit -f. The text is then
// lost, and the signal that comes with that is taken back.
void print_without_signals(auto print)
{
    const NoCancel no_cancel;
    const SignalsBlocked blocked;
    sigset_t pending;
    sigpending(&pending);
    print();
    for (const int signal : {SIGPIPE, SIGXFSZ}) {
        sigset_t raised;
        sigemptyset(&raised);
        sigaddset(&raised, signal);
        const timespec at_once{};
        if (!sigismember(&pending, signal))
            sigtimedwait(&raised, nullptr, &at_once);
    }
}

bool write(fi_log_level level, std::string_view text, Location location)
{
    if (!attached || !fi_log_enabled(attached, level, FI_LOG_CORE))
        return false;
    print_without_signals([&] {
        fi_log(attached, level, FI_LOG_CORE, location.function, location.line, "%.*s\n",
               static_cast<int>(text.size()), text.data());
    });
    return true;
}

} // namespace

void attach(const fi_provider& provider)
{
    attached = &provider;
}

void info(std::string_view text, Location location) noexcept
{
    write(FI_LOG_INFO, text, location);
}

void warn(std::string_view text, Location location) noexcept
{
    write(FI_LOG_WARN, text, location);
}

void notice(std::string_view text, Location location) noexcept
{
    const std::size_t digest = std::hash<std::string_view>{}(text);
    if (last_notice.exchange(digest) == digest || write(FI_LOG_WARN, text, location))
        return;
    print_without_signals(
        [&] { std::fprintf(stderr, "weft: %.*s\n", static_cast<int>(text.size()), text.data()); });
}

} // namespace weft::log
