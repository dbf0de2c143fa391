#pragma once

#include <sched.h>
#include <sys/resource.h>
#include <unistd.h>

#include <optional>
#include <utility>

#include "base/os/clock.h"
#include "worker/spin_backoff.h"

namespace weft {

// As the calling thread sees it.
struct KernelScheduler {
    static Instant now() { return Clock::now(); }
    static void yield() { sched_yield(); }
    static const void* thread() { return __builtin_thread_pointer(); }
    static std::size_t cores() { return std::max(sysconf(_SC_NPROCESSORS_ONLN), 1L); }

    // How often another thread has been given its core, by a yield too.
    static long switches()
    {
        rusage usage{};
        getrusage(RUSAGE_THREAD, &usage);
        return usage.ru_nivcsw;
    }
};

// Tells a poller when to give its core away, because the peer that it waits for may be waiting for
// that core. An affinity mask cannot tell: a rank with a core to itself has the same mask as two
// that share one. So a poller yields after a long spin, and sees whether anyone takes the core.
// While others do, it yields at once, unless spinning has been found to pay all the same.
//
// All but yield() need the poller's lock.
template <class Scheduler = KernelScheduler>
class Idleness {
public:
    void end() { effort_ = 0; }

    // Follows a short poll that found nothing. Returns false if it is time for should_yield().
    [[gnu::always_inline]] bool try_go_on()
    {
        if (((effort_ + 1) & (stride_ - 1)) == 0)
            return false;
        ++effort_;
        return true;
    }

    // Follows a full poll that found nothing. `local_peers` is called only once that has gone on.
    [[gnu::always_inline]] bool should_yield(auto local_peers)
    {
        effort_ = (effort_ | (full_poll - 1)) + 1;
        return (effort_ & (stride_ - 1)) == 0 && is_yield_due(local_peers() >= cores_);
    }

    [[gnu::noinline]] void yield()
    {
        const bool is_probe = !is_shared_.load(relaxed);
        const long switches = is_probe ? Scheduler::switches() : 0;
        const Instant start = Scheduler::now();
        Scheduler::yield();
        yield_cost_.store(std::max(yield_cost_.load(relaxed), Scheduler::now() - start), relaxed);
        if (is_probe && Scheduler::switches() != switches)
            is_shared_.store(true, relaxed);
    }

private:
    enum class Phase { spinning, on_trial, yielding };

    struct Sample {
        Instant time = Scheduler::now();
        const void* thread = Scheduler::thread();
        long switches = Scheduler::switches();
        long waits = 0; // that have yielded since
    };

    // A host is crowded if it has more peers than cores. There every fourth stride is a probe.
    [[gnu::noinline]] bool is_yield_due(bool is_crowded)
    {
        const Instant now = Scheduler::now();
        const bool is_new_wait = effort_ == stride_;
        const bool is_shared = is_shared_.load(relaxed) && is_still_shared(now);
        stride_ = is_shared ? shared_stride : usual_stride;
        if (is_new_wait)
            begin_wait(now, is_shared);
        const bool is_early = is_shared ? is_crowded || phase_ != Phase::on_trial
                                        : is_crowded && effort_ % (4 * usual_stride) == 0;
        if (now < yields_at_ && !is_early)
            return false;

        if (phase_ == Phase::on_trial) {
            trials_.on_failure();
            yield_cost_.store(std::min(yield_cost_.load(relaxed), 2 * long_spin) / 2, relaxed);
        }
        if (std::exchange(phase_, Phase::yielding) != Phase::yielding && sample_)
            ++sample_->waits;
        yields_at_ = now + between_probes;
        return true;
    }

    // The peer may be elsewhere, and the core's other user one that keeps it for milliseconds. So
    // on a shared core a trial spins for a good part of what a yield has cost.
    void begin_wait(Instant now, bool is_shared)
    {
        if (phase_ == Phase::on_trial)
            trials_.on_success();
        phase_ = is_shared && trials_.should_spin() ? Phase::on_trial : Phase::spinning;
        yields_at_ =
            now + (is_shared ? std::min(yield_cost_.load(relaxed) / 2, long_spin) : long_spin);
    }

    // One yield proves nothing: the kernel passes over a thread that has had more than its share.
    bool is_still_shared(Instant now)
    {
        if (sample_ && sample_->waits < waits_in_a_sample && now - sample_->time < 2 * long_spin)
            return true;
        const Sample fresh;
        const std::optional<Sample> old = std::exchange(sample_, fresh);
        if (!old ||
            (old->thread == fresh.thread && fresh.switches - old->switches > old->waits / 4))
            return true;
        sample_.reset();
        trials_.on_success();
        is_shared_.store(false, relaxed);
        return false;
    }

    static constexpr auto relaxed = std::memory_order_relaxed;
    static constexpr Duration long_spin = std::chrono::microseconds{500};
    static constexpr Duration between_probes = std::chrono::microseconds{50};
    static constexpr long waits_in_a_sample = 16;
    // Effort is counted in short polls, and the clock is read once in a stride. Powers of two.
    static constexpr unsigned full_poll = 4;
    static constexpr unsigned shared_stride = 16;
    static constexpr unsigned usual_stride = 256; // Even slow polls fit two in a time slice.

    unsigned effort_ = 0;
    unsigned stride_ = usual_stride;
    std::size_t cores_ = Scheduler::cores();
    Phase phase_ = Phase::spinning;
    Instant yields_at_;
    SpinBackoff trials_;
    std::optional<Sample> sample_; // while the core is shared
    std::atomic<bool> is_shared_{false};
    std::atomic<Duration> yield_cost_{}; // the longest of late
};

} // namespace weft
