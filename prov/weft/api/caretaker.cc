#include "api/caretaker.h"

#include <poll.h>

#include "base/log.h"
#include "base/signals_blocked.h"

namespace weft {
namespace {

using namespace std::chrono_literals;

constexpr Duration quickest = Alarm::delay;
constexpr Duration slowest_with_traffic = 8ms;
// How long a transfer that is stuck keeps the quickest pace.
constexpr Duration eagerness = 1s;
constexpr Duration slowest = 128ms;
constexpr Duration longest_idle_spin = 100us;
constexpr Duration longest_visit = 10ms;
constexpr std::size_t most_waiting = 1 << 18;

// Never destroyed: libfabric may call cleanup after the static destructors have run.
struct Registry {
    std::mutex mutex;
    List<Caretaker> caretakers;
};
static_assert(std::is_trivially_destructible_v<Registry>);
Registry registry;
// A child has none of the threads, one of which may have held the mutex.
const Uninherited empty_in_children{[] { new (&registry) Registry; }};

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

Caretaker::Caretaker(ProgressLock& lock, Transport& transport, Connector& connector,
                     Triggers& triggers)
    : lock_(lock), transport_(transport), connector_(connector), triggers_(triggers),
      pace_(quickest)
{
    const SignalsBlocked inherited;
    const std::lock_guard registering{registry.mutex};
    try {
        thread_ = std::thread{[this] { run(); }};
    } catch (const std::system_error&) {
        throw Error(FI_ENOMEM, "cannot start a thread; check ulimit -v and ulimit -u");
    }
    registry.caretakers.push_back(*this);
}

Caretaker::~Caretaker()
{
    const SignalsBlocked no_exit; // from a handler, which would wait for this mutex
    const std::lock_guard unregistering{registry.mutex};
    stop();
    registry.caretakers.remove(*this);
}

void Caretaker::stop_all()
{
    const std::lock_guard stopping{registry.mutex};
    registry.caretakers.for_each([](Caretaker& caretaker) { caretaker.stop(); });
}

void Caretaker::stop()
{
    if (!thread_.joinable())
        return;
    if (getpid() != process_) {
        // A child whose fork ran no handlers has the handle but not the thread.
        new (&thread_) std::thread;
        return;
    }
    stop_.request_stop();
    transport_.alarm().summon();
    thread_.join();
}

void Caretaker::run() noexcept
{
    pthread_setname_np(pthread_self(), "weft");
    ask_for_short_slices();
    while (!stop_.stop_requested()) {
        try {
            wait_and_work();
            triggers_.start_due({.stop = stop_.get_token()});
        } catch (const ProgressLock::GaveUp&) {
            return;
        } catch (const std::exception& error) {
            log::notice(error.what());
            std::this_thread::sleep_for(slowest);
        }
    }
}

void Caretaker::wait_and_work()
{
    std::array<pollfd, 2> watched{
        {{transport_.alarm().fd(), POLLIN, 0}, {transport_.control_sockets().fd(), POLLIN, 0}}};
    const timespec timeout = time_until(std::min(next_tick_, next_service_));
    ppoll(watched.data(), watched.size(), &timeout, nullptr);

    const Instant now = Clock::now();
    const bool has_rung = watched[0].revents != 0;
    bool has_callers = watched[1].revents != 0 || now >= next_service_;
    const std::uint64_t polls = transport_.polls();
    const bool has_polled = std::exchange(polls_seen_, polls) != polls;
    next_tick_ = now + pace_;
    if (has_polled && pace_ == slowest && !has_rung && !has_callers && !transport_.may_block())
        return;

    const ProgressLock::Guest guest{lock_, stop_.get_token()};
    if (has_rung)
        has_callers |= transport_.alarm().silence();
    if (has_callers) {
        next_service_ = now; // if this throws, try again
        next_service_ = connector_.serve(now);
        transport_.flush_all();
        if (has_rung || watched[1].revents != 0) {
            // A new peer is about to send, and may need an answer.
            pace_ = quickest;
            last_move_ = now;
        }
        if (has_rung || !has_polled)
            step_in(guest);
    } else if (has_rung || !has_polled) {
        const bool has_moved = step_in(guest);
        pace_ = next_pace(has_moved || has_rung, Clock::now());
    } else {
        pace_ = slowest;
        transport_.review_blocking();
        if (transport_.engine().owes_output())
            transport_.alarm().set();
    }
    next_tick_ = Clock::now() + pace_;
}

bool Caretaker::step_in(const ProgressLock::Guest& guest)
{
    // Senders should feel that the application is away before its memory fills up.
    Engine& engine = transport_.engine();
    const std::size_t waiting =
        std::max(engine.receiver().unexpected_count(), engine.target().unread_entries());
    if ((waiting > most_waiting && !engine.owes_output()) || !transport_.progress())
        return false;

    const Instant start = Clock::now();
    for (Instant now = start, last_move = start;
         (engine.owes_output() || engine.expects_input()) && !guest.is_in_the_way() &&
         now - last_move < longest_idle_spin && now - start < longest_visit;
         now = Clock::now()) {
        if (transport_.progress())
            last_move = Clock::now();
    }
    return true;
}

Duration Caretaker::next_pace(bool has_moved, Instant now)
{
    if (has_moved)
        last_move_ = now;
    const Engine& engine = transport_.engine();
    const bool is_busy =
        (engine.owes_output() || engine.expects_input()) && !transport_.is_awaited();
    if (is_busy && now - last_move_ < eagerness)
        return quickest;
    return std::min(2 * pace_, has_moved || is_busy ? slowest_with_traffic : slowest);
}

} // namespace weft
