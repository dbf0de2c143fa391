// How the application's thread gets the progress thread's attention.
//
// It is a watchdog: an application that polls keeps putting it off. Waking the progress thread on a
// timer to look, and find the application at work, cost a tenth of the bandwidth.
#pragma once

#include <atomic>

#include "base/os/clock.h"
#include "base/os/fd.h"

namespace weft {

// All but summon() and fd() need the progress lock.
class Alarm {
public:
    static constexpr std::chrono::microseconds delay{900};

    Alarm();

    int fd() const { return timer_.get(); }
    bool is_set() const { return rings_at_ != never; }

    // Makes it ring within `delay`.
    void set()
    {
        if (!is_set())
            ring_after(delay);
    }

    // Each is a system call, so it is made only when the alarm is close to ringing.
    bool is_near() const { return rings_at_ - Clock::now() < delay / 3; }
    void postpone() { ring_after(delay); }
    void clear();

    // Makes it ring now, and asks for the connections to be served.
    void summon();

    // For the progress thread, once it has rung. Returns whether that was a summons.
    bool silence();

private:
    void ring_after(Duration wait);
    void set_timer(Duration wait) const;

    Instant rings_at_ = never;
    std::atomic<bool> is_summoned_{false};
    Fd timer_;
};

} // namespace weft
