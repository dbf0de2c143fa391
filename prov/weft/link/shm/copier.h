// Copying into memory that one other core will read next, by whichever way is faster for that core.
//
// On an AMD EPYC, ordinary stores are the fastest way to a core that shares the last-level cache.
// To any other they take three times as long as stores that go around the caches, since each line
// is fetched first. Threads move, and a hypervisor hides where they are, so both ways are timed now
// and then. Zen 5 is spared that, since its copy does not fetch.
#pragma once

#include <cstdint>

#include "mem/cursor.h"

namespace weft::shm {

class Copier {
public:
    explicit Copier(bool never_bypasses = overwrites_lines_unread())
        : never_bypasses_(never_bypasses)
    {}

    // A release store that follows publishes the bytes.
    void copy(std::byte* to, const void* from, std::size_t size)
    {
        if (size < least_long_copy) // A trip through main memory would never pay.
            copy_bytes(to, from, size);
        else
            copy_either_way(to, static_cast<const std::byte*>(from), size);
    }

    // The same for the next bytes of a generic datatype.
    void gather(MutableBytes to, Cursor& from);

private:
    void copy_either_way(std::byte* to, const std::byte* from, std::size_t size);

    std::ptrdiff_t bytes_until_trial_ = 0;
    int votes_for_bypass_ = 0; // several, so that one disturbed trial changes nothing
    bool never_bypasses_;
};

} // namespace weft::shm
