// How the application's thread gets the progress thread's attention.
//
// An application that polls keeps postponing the alarm. Waking the progress thread on a timer, only
// to find the application at work, cost a tenth of the bandwidth.
#pragma once

#include <sys/timerfd.h>

#include <utility>

#include "base/os/clock.h"
#include "base/os/fd.h"

namespace weft {

// All but fd() need the progress lock.
class Alarm {
public:
    static constexpr std::chrono::microseconds delay{900};

    int fd() const { return timer_.get(); }
    bool is_set() const { return rings_at_ != never; }

    // Makes it ring within `delay`.
    void set()
    {
        if (!is_set())
            ring_after(delay);
    }

    void set_by(Instant deadline)
    {
        if (deadline < rings_at_)
            ring_after(std::clamp<Duration>(deadline - Clock::now(), Duration{1}, delay));
    }

    // Each is a system call, so it is made only when the alarm is close to ringing.
    bool is_near() const { return is_set() && rings_at_ - Clock::now() < delay / 3; }
    void postpone() { ring_after(delay); }
    void clear()
    {
        ring_after(Duration::zero()); // which stops a timer
        rings_at_ = never;
    }

    // Makes it ring now, and asks for the connections to be served.
    void ring_now()
    {
        wants_service_ = true;
        set_timer(std::chrono::nanoseconds{1});
    }

    // For the progress thread, once it has rung. Returns whether that was by ring_now().
    bool silence()
    {
        set_timer(Duration::zero());
        rings_at_ = never;
        return std::exchange(wants_service_, false);
    }

private:
    // Setting the timer would take back a ring_now() that the progress thread has not seen yet.
    void ring_after(Duration wait)
    {
        rings_at_ = Clock::now() + wait;
        if (!wants_service_)
            set_timer(wait);
    }
    void set_timer(Duration wait) const
    {
        const itimerspec when{.it_interval = {},
                              .it_value = {0, std::chrono::nanoseconds{wait}.count()}};
        timerfd_settime(timer_.get(), 0, &when, nullptr);
    }

    Instant rings_at_ = never;
    bool wants_service_ = false;
    Fd timer_ = Fd::opened_to("create a timer", [] {
        return timerfd_create(CLOCK_MONOTONIC, TFD_NONBLOCK | TFD_CLOEXEC);
    });
};

} // namespace weft
