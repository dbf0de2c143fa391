// Copying into memory that one other core will read next, by whichever way is faster for that core.
//
// On an AMD EPYC, a pipelined copy through the caches ran at 22 GB/s between cores that share a
// last-level cache and at 2 GB/s between others. Around the caches it ran at 12 GB/s between any
// two. Threads move, and a hypervisor hides where they are, so both ways are timed now and then.
#pragma once

#include <cstdint>

#include "base/bytes.h"

namespace weft::shm {

class Copier {
public:
    // A release store that follows publishes the bytes.
    void copy(std::byte* to, const void* from, std::size_t size)
    {
        if (size < least_long_copy)
            copy_bytes(to, from, size);
        else
            copy_long(to, static_cast<const std::byte*>(from), size);
    }

private:
    // Below this size, a trip through main memory never pays.
    static constexpr std::size_t least_long_copy = 2_KiB;

    void copy_long(std::byte* to, const std::byte* from, std::size_t size);

    std::uint8_t copies_until_trial_ = 0;
    std::int8_t votes_for_bypass_ = 0; // few, so that one disturbed trial changes nothing
};

} // namespace weft::shm
