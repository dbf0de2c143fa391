#pragma once

#include <algorithm>
#include <atomic>

namespace weft {

// Whether a wait should start with a spin. None pays if the peer needs this very core, so the more
// spins fail in a row, the more waits go without one. Threads may share it, and then lose updates.
class SpinBackoff {
public:
    // Once for each wait.
    bool should_spin()
    {
        const unsigned left = skips_left_.load(std::memory_order_relaxed);
        if (left > 0)
            skips_left_.store(left - 1, std::memory_order_relaxed);
        return left == 0;
    }

    void on_success() { next_skips_.store(0, std::memory_order_relaxed); }

    void on_failure()
    {
        const unsigned skips = next_skips_.load(std::memory_order_relaxed);
        skips_left_.store(skips, std::memory_order_relaxed);
        next_skips_.store(std::min(2 * skips + 1, most_skips), std::memory_order_relaxed);
    }

private:
    static constexpr unsigned most_skips = 31;

    std::atomic<unsigned> skips_left_{0};
    std::atomic<unsigned> next_skips_{0};
};

} // namespace weft
