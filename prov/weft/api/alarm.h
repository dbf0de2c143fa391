// How the application's thread gets the caretaker's attention.
#pragma once

#include <sys/timerfd.h>

#include <atomic>

#include "base/clock.h"
#include "base/error.h"
#include "base/fd.h"

namespace weft {

class Alarm {
public:
    // The caretaker steps in after one whole tick without a poll, so within two.
    static constexpr std::chrono::microseconds tick{450};

    Alarm()
        : timer_(checked(timerfd_create(CLOCK_MONOTONIC, TFD_NONBLOCK | TFD_CLOEXEC),
                         "create a timer"))
    {}

    int fd() const { return timer_.get(); }

    // Asks for a look within a tick. Needs the progress lock.
    void arm()
    {
        if (!is_armed_ && !is_summoned_.load(std::memory_order_relaxed))
            ring_after(tick);
        is_armed_ = true;
    }

    // Asks for a visit now.
    void summon()
    {
        if (!is_summoned_.exchange(true))
            ring_after(std::chrono::nanoseconds{1});
    }

    // The rest is the caretaker's. Says, under the lock, whether it is ticking anyway.
    void set_armed(bool is_ticking) { is_armed_ = is_ticking; }

    // Returns whether it was summoned.
    bool silence()
    {
        std::uint64_t expirations = 0;
        [[maybe_unused]] const ssize_t size = read(timer_.get(), &expirations, sizeof expirations);
        return is_summoned_.exchange(false);
    }

private:
    void ring_after(std::chrono::nanoseconds delay) const
    {
        const itimerspec when{.it_interval = {}, .it_value = {0, delay.count()}};
        timerfd_settime(timer_.get(), 0, &when, nullptr);
    }

    bool is_armed_ = false;
    std::atomic<bool> is_summoned_{false};
    Fd timer_;
};

} // namespace weft
