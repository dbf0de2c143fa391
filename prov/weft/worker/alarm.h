// How the application's thread gets the progress thread's attention.
//
// An application that polls keeps postponing the alarm. Waking the progress thread on a timer, only
// to find the application at work, cost a tenth of the bandwidth.
#pragma once

#include <utility>

#include "base/os/timer_fd.h"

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
        if (!wants_service_) // as in ring_after()
            stop_timer(fd());
        rings_at_ = never;
    }

    // Makes it ring now, and asks for the connections to be served.
    void ring_now()
    {
        wants_service_ = true;
        start_timer(fd(), Duration::zero());
    }

    // For the progress thread, once it has rung. Returns whether that was by ring_now().
    bool silence()
    {
        stop_timer(fd());
        rings_at_ = never;
        return std::exchange(wants_service_, false);
    }

private:
    // Setting the timer would take back a ring_now() that the progress thread has not seen yet.
    void ring_after(Duration wait)
    {
        rings_at_ = Clock::now() + wait;
        if (!wants_service_)
            start_timer(fd(), wait);
    }

    Instant rings_at_ = never;
    bool wants_service_ = false;
    Fd timer_ = open_timer();
};

} // namespace weft
