#pragma once

#include <algorithm>
#include <chrono>

namespace weft::pytorch {

using Clock = std::chrono::steady_clock;
using Instant = Clock::time_point;
inline constexpr Instant never = Instant::max();

// How often a wait looks for signals and timeouts.
inline constexpr std::chrono::milliseconds check_interval{100};

// Spans of more than ten years count as ten.
inline Instant after(std::chrono::milliseconds span)
{
    return Clock::now() + std::min<std::chrono::milliseconds>(span, std::chrono::years{10});
}

} // namespace weft::pytorch
