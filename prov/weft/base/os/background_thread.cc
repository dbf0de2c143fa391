#include "base/os/background_thread.h"

#include <sys/syscall.h>

#include "base/error.h"
#include "base/log.h"
#include "base/os/process_list.h"
#include "base/os/signals_blocked.h"

namespace weft {
namespace {

using namespace std::chrono_literals;

constexpr auto pause_after_failure = 128ms;

ProcessList<BackgroundThread> running;

// The application usually spins on the one core that both threads may use. From Linux 6.12 on, a
// thread with a short time slice preempts it on waking. Older kernels ignore the request.
void ask_for_short_slices()
{
    struct {
        std::uint32_t size, policy;
        std::uint64_t flags;
        std::int32_t nice;
        std::uint32_t priority;
        std::uint64_t runtime, deadline, period;
    } attributes{};
    if (syscall(SYS_sched_getattr, 0, &attributes, sizeof attributes, 0) == 0 &&
        attributes.policy == SCHED_OTHER) {
        attributes.runtime = std::chrono::nanoseconds{100us}.count();
        syscall(SYS_sched_setattr, 0, &attributes, 0);
    }
}

} // namespace

BackgroundThread::BackgroundThread(const char* name, Turn turn, std::function<void()> wake)
    : wake_(std::move(wake))
{
    const SignalsBlocked inherited;
    const std::lock_guard registering{running.mutex};
    try {
        thread_ = std::thread{[this, name, turn = std::move(turn)] { run(name, turn); }};
    } catch (const std::system_error&) {
        throw Error(ENOMEM, "cannot start a thread; check ulimit -v and ulimit -u");
    }
    running.push_back(*this);
}

BackgroundThread::~BackgroundThread()
{
    const SignalsBlocked no_exit; // from a handler, which would wait for this mutex
    const std::lock_guard unregistering{running.mutex};
    stop();
    running.remove(*this);
}

void BackgroundThread::stop_all()
{
    const std::lock_guard stopping{running.mutex};
    running.for_each([](BackgroundThread& thread) { thread.stop(); });
}

void BackgroundThread::stop()
{
    if (!thread_.joinable())
        return;
    if (getpid() != process_) {
        // A child whose fork ran no handlers has the handle but not the thread.
        new (&thread_) std::thread;
        return;
    }
    stop_.request_stop();
    wake_();
    thread_.join();
}

void BackgroundThread::run(const char* name, const Turn& turn) const noexcept
{
    pthread_setname_np(pthread_self(), name);
    ask_for_short_slices();
    for (const std::stop_token stop = stop_.get_token(); !stop.stop_requested();) {
        try {
            turn(stop);
        } catch (const std::exception& error) {
            log::notice(error.what());
            std::this_thread::sleep_for(pause_after_failure);
        }
    }
}

} // namespace weft
