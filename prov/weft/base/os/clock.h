#pragma once

#include <algorithm>
#include <chrono>
#include <ctime>

namespace weft {

using Clock = std::chrono::steady_clock;
using Instant = Clock::time_point;
using Duration = Clock::duration;

inline constexpr Instant never = Instant::max();

inline timespec time_until(Instant deadline)
{
    using namespace std::chrono_literals;
    const auto left = std::max(deadline - Clock::now(), Duration::zero());
    return {left / 1s, left % 1s / 1ns};
}

} // namespace weft
