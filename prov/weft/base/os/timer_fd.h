// A timerfd, which is readable from when it rings until it is started again or stopped.
//
// These are functions, since the descriptor's owner may be a WatchedSocket.
#pragma once

#include <sys/timerfd.h>

#include "base/os/clock.h"
#include "base/os/fd.h"

namespace weft {

inline Fd open_timer()
{
    return Fd::opened_to("create a timer", [] {
        return timerfd_create(CLOCK_MONOTONIC, TFD_NONBLOCK | TFD_CLOEXEC);
    });
}

// With no time to wait, it rings at once.
inline void start_timer(int timer, Duration wait) noexcept
{
    using namespace std::chrono_literals;
    wait = std::max<Duration>(wait, 1ns); // Zero would stop it.
    const itimerspec setting{.it_interval = {}, .it_value = {wait / 1s, wait % 1s / 1ns}};
    timerfd_settime(timer, 0, &setting, nullptr);
}

inline void stop_timer(int timer) noexcept
{
    const itimerspec setting{};
    timerfd_settime(timer, 0, &setting, nullptr);
}

} // namespace weft
