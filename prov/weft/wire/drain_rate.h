// How fast a socket's queue drains while it holds anything, averaged over the recent past.
#pragma once

#include <algorithm>
#include <chrono>
#include <cstdint>

namespace weft {

class DrainRate {
public:
    using Seconds = std::chrono::duration<double>;

    // It starts from a guess, which counts for little. Observations fade after `memory`.
    DrainRate(double bytes_per_second, Seconds memory)
        : memory_(memory), time_(memory / 8), bytes_(bytes_per_second * time_.count())
    {}

    double bytes_per_second() const { return std::max(bytes_ / time_.count(), slowest); }
    Seconds time_for(std::uint64_t size) const
    {
        return Seconds{static_cast<double>(size) / bytes_per_second()};
    }

    // So many bytes have left in that time. If the queue has run empty, nobody knows when, and the
    // guess is hopeful: a socket that is given too little could never show that.
    void on_drained(std::uint64_t size, Seconds time, bool is_empty)
    {
        time_ += is_empty ? std::min(time, time_for(size) * 0.9) : time;
        bytes_ += static_cast<double>(size);
        if (time_ > memory_) {
            bytes_ *= memory_ / time_;
            time_ = memory_;
        }
    }
    // The same hope for one that has been given nothing, as after a lost packet.
    void on_unused(Seconds time, double fastest)
    {
        const double hoped = bytes_per_second() * (1 + std::min(time / memory_, 1.0) / 8);
        bytes_ = std::min(hoped, fastest) * time_.count();
    }

private:
    static constexpr double slowest = 1e4;

    Seconds memory_;
    Seconds time_;
    double bytes_;
};

} // namespace weft
