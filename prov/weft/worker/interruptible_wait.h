#pragma once

#include <poll.h>

#include <cerrno>
#include <optional>
#include <span>
#include <utility>

#include "base/os/clock.h"
#include "base/os/signals_blocked.h"

namespace weft {

// One blocking call, which ends at its deadline or once its thread has handled a signal.
//
// Only a system call can tell that a handler has run. So signals are blocked between sleeps, and
// let in by ppoll(2). One that comes before that is like one that came before the call.
class InterruptibleWait {
public:
    // A negative timeout is for ever.
    explicit InterruptibleWait(int milliseconds)
        : deadline_(milliseconds < 0 ? never
                                     : Clock::now() + std::chrono::milliseconds{milliseconds})
    {}

    // Goes on after a signal. Returns false if it was the deadline that ended the wait.
    bool resume() { return std::exchange(was_interrupted_, false); }
    bool is_over(Instant now) const { return was_interrupted_ || now >= deadline_; }

    // From the first call on no signal is missed, even if traffic leaves no time to sleep.
    void attend_to_signals(Instant now)
    {
        if (now < next_look_)
            return;
        if (blocked_)
            sleep({}, now);
        block_signals();
        next_look_ = now + std::chrono::milliseconds{1};
    }

    // Returns by `until`, or once one of the descriptors is ready or the wait is over.
    void sleep(std::span<pollfd> watched, Instant until = never)
    {
        if (was_interrupted_)
            return;
        block_signals();
        until = std::min(until, deadline_);
        const timespec timeout = time_until(until);
        was_interrupted_ = ppoll(watched.data(), watched.size(),
                                 until == never ? nullptr : &timeout, &blocked_->previous()) < 0 &&
                           errno == EINTR;
    }

private:
    void block_signals()
    {
        if (!blocked_)
            blocked_.emplace();
    }

    Instant deadline_;
    Instant next_look_;
    std::optional<SignalsBlocked> blocked_;
    bool was_interrupted_ = false;
};

} // namespace weft
