#pragma once

#include <algorithm>
#include <cstdint>
#include <thread>
#include <utility>

#include "base/os/clock.h"

namespace weft {

// Waiting between polls: yields at first, and naps once the wait has grown long.
class Backoff {
public:
    void pause() const
    {
        pause([](Duration length) { std::this_thread::sleep_for(length); });
    }

    void pause(auto nap) const
    {
        using namespace std::chrono_literals;
        const Duration waited = Clock::now() - since_;
        if (waited < 1ms)
            std::this_thread::yield();
        else
            nap(std::min<Duration>(waited / 16, 1ms));
    }

private:
    Instant since_ = Clock::now();
};

// A timeout that starts again whenever bytes move.
class StallTimeout {
public:
    explicit StallTimeout(Duration timeout) : timeout_(timeout) {}

    void pause() const { backoff_.pause(); }

    // Whether the count of bytes has stood still for the timeout.
    bool has_expired(std::uint64_t moved)
    {
        if (std::exchange(moved_, moved) == moved)
            return Clock::now() >= deadline_;
        deadline_ = Clock::now() + timeout_;
        backoff_ = {};
        return false;
    }

private:
    Duration timeout_;
    Instant deadline_ = Clock::now() + timeout_;
    std::uint64_t moved_ = 0;
    Backoff backoff_;
};

} // namespace weft
