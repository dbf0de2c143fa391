#pragma once

#include <algorithm>
#include <thread>

#include "base/clock.h"

namespace weft {

// Waiting between polls: yields at first, and naps once the wait has grown long.
class Backoff {
public:
    void pause() const
    {
        using namespace std::chrono_literals;
        const Duration waited = Clock::now() - since_;
        if (waited < 1ms)
            std::this_thread::yield();
        else
            std::this_thread::sleep_for(std::min<Duration>(waited / 16, 1ms));
    }

private:
    Instant since_ = Clock::now();
};

} // namespace weft
