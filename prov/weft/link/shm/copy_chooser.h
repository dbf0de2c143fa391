// Chooses between two ways for long payloads from one local peer, by what each has cost of late.
//
// Through the ring each side makes one copy, and the two overlap. The kernel needs only one, but a
// slower one. Which wins depends on the processor, on how far apart the cores are, on whether the
// bytes are new to the receiver's caches, and on whether the sender's core has other work.
//
// It compares the time that the copies take, and not that of whole transfers. Those would depend on
// the way of the opposite direction, and both sides could settle on the slower one.
#pragma once

#include <array>
#include <cstdint>

#include "base/bytes.h"
#include "base/os/clock.h"

namespace weft::shm {

// The time to copy a KiB, in nanoseconds. It is 0 until there has been a sample.
class CopyCost {
public:
    CopyCost() = default;
    explicit CopyCost(std::uint32_t value) : value_(value) {}

    std::uint32_t value() const { return value_; }
    void add_sample(Duration took, std::size_t size);

private:
    std::uint32_t value_ = 0;
};

// Times one in every few of the copies into a ring, or out of one.
class CopyTimer {
public:
    bool is_due(std::size_t size) { return size >= 16_KiB && ++copies_ % 4 == 0; }
    void time(std::size_t size, auto copy)
    {
        const Instant start = Clock::now();
        copy();
        cost_.add_sample(Clock::now() - start, size);
    }
    CopyCost cost() const { return cost_; }
    std::uint32_t copies() const { return copies_; }

private:
    CopyCost cost_;
    std::uint32_t copies_ = 0;
};

struct RingCosts {
    CopyCost writing;
    CopyCost reading;
};

class CopyChooser {
public:
    // For shorter payloads the system call costs too much, and longer ones are always lent.
    static constexpr std::size_t shortest = 32_KiB;
    static constexpr std::size_t longest_eager = 64_KiB;

    // How many of a payload's bytes the kernel should copy.
    std::size_t choose(std::size_t size, RingCosts ring, bool are_cores_busy);
    // Follows a copy by the kernel, of part of the payload that was chosen for last.
    void on_single_copy(Duration took, std::size_t size);

    // Whether messages that could be eager should be lent, now that so many more have been eager.
    bool wants_loans(std::uint32_t eager_messages, RingCosts ring, bool are_cores_busy);

private:
    // For payloads of about one size, since caches and fixed costs favour some.
    struct SizeClass {
        CopyCost single;
        std::uint16_t trials_left = 0; // of the way that is not in use
        std::uint16_t since_trial = 0;
        std::uint32_t cost_at_trial = 0; // of the way that is in use
        bool is_single = false;
    };

    static void review(SizeClass& state, std::size_t size, RingCosts ring, bool are_cores_busy);

    std::array<SizeClass, 3> classes_;
    SizeClass* latest_ = classes_.data();
};

} // namespace weft::shm
