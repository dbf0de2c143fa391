// What copies of long payloads have cost of late.
#pragma once

#include <algorithm>
#include <cstdint>
#include <utility>

#include "base/bytes.h"
#include "base/os/clock.h"

namespace weft::shm {

// The time to copy 16 KiB, in nanoseconds. It is 0 until there has been a sample.
class CopyCost {
public:
    std::uint32_t value() const { return value_; }

    // It keeps a mean, in which what came before a pause counts for little.
    void add_sample(Instant start, Instant end, std::size_t size)
    {
        const std::uint32_t most_weight = size < 256_KiB ? 31 : 5; // A long copy varies little.
        auto sample = static_cast<std::uint32_t>(std::clamp<std::uint64_t>(
            std::chrono::nanoseconds{end - start}.count() * 16_KiB / size, 1, UINT32_MAX / 64));
        if (start - std::exchange(sampled_at_, end) > std::chrono::microseconds{500})
            weight_ = std::min(weight_, 1U);
        // The copy may have been interrupted, or have met page faults. None takes too little time.
        if (3 * sample < 2 * value_)
            weight_ /= 2;
        else if (weight_ > 0)
            sample = std::min(sample, 2 * value_);
        value_ = (weight_ * value_ + sample) / (weight_ + 1);
        weight_ = std::min(weight_ + 1, most_weight);
    }

private:
    std::uint32_t value_ = 0;
    std::uint32_t weight_ = 0; // of the samples so far
    Instant sampled_at_;
};

// Times one in every few of the copies into a ring, or out of one.
class CopyTimer {
public:
    bool is_due(std::size_t size)
    {
        return size >= 16_KiB && ++copies_ % (size > 16_KiB ? 8 : 4) == 0;
    }
    void time(std::size_t size, auto copy)
    {
        const Instant start = Clock::now();
        copy();
        cost_.add_sample(start, Clock::now(), size);
    }
    std::uint32_t cost() const { return cost_.value(); }
    std::uint32_t copies() const { return copies_; }

private:
    CopyCost cost_;
    std::uint32_t copies_ = 0;
};

} // namespace weft::shm
