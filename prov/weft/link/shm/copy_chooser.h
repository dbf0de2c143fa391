// Chooses between two ways for long payloads from one local peer, by what each has cost of late.
//
// Through the ring each side makes one copy, and the two overlap. The kernel needs only one, but a
// slower one. Which wins depends on the processor, on how far apart the cores are, on whether the
// bytes are new to the receiver's caches, and on whether the cores have other payloads to move.
//
// It compares the time that the copies take, and not that of whole transfers. Those would depend on
// the way of the opposite direction, and both sides could settle on the slower one.
#pragma once

#include <array>
#include <optional>

#include "link/shm/copy_cost.h"

namespace weft::shm {

enum class CopyWay : std::uint8_t { ring, kernel };

class CopyChooser {
public:
    // For shorter payloads the system call costs too much, and longer ones are always lent.
    static constexpr std::size_t shortest = 32_KiB;
    static constexpr std::size_t longest_eager = 64_KiB;
    // Caches and fixed costs favour some sizes, so each class has its own way.
    static constexpr std::size_t class_count = 3;

    struct Conditions {
        // As CopyCost has them.
        std::uint32_t ring_writing;
        std::uint32_t ring_reading;
        bool are_cores_busy;
        // With one way in each direction, one core would make two copies and wait for the other.
        std::optional<CopyWay> imposed{};
    };

    static std::size_t class_of(std::size_t size);
    CopyWay way_for(std::size_t size) const; // of the next payload

    // How many of a payload's bytes the kernel should copy.
    std::size_t choose(std::size_t size, const Conditions& conditions);
    // Follows a copy by the kernel, of payloads like the one that was chosen for last.
    void on_kernel_copy(Instant start, Instant end, std::size_t size);

    // Whether messages that could be eager should be lent, now that so many more have been eager.
    bool wants_loans(std::uint32_t eager_messages, const Conditions& conditions);

private:
    struct SizeClass {
        CopyCost kernel;
        std::uint64_t since_trial = 0;
        std::uint32_t cost_at_trial = 0;     // of the way that is in use
        std::uint32_t cost_before_trial = 0; // the same, until the trial has been judged
        std::uint32_t doubts = 0;            // payloads for which the other has looked better
        std::uint8_t trials_left = 0;
        std::uint8_t doublings = 0;    // of the interval between trials
        bool has_tried_kernel = false; // in this trial
        bool was_busy = false;
        CopyWay way = CopyWay::ring;
    };

    static void review(SizeClass& state, std::size_t size, std::uint32_t payloads,
                       const Conditions& conditions);
    static void start_trial(SizeClass& state, std::size_t size, std::uint64_t cost_in_use);

    std::array<SizeClass, class_count> classes_;
    std::size_t latest_class_ = 0;
};

} // namespace weft::shm
