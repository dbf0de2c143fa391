// The memory that peers' messages hold, and whether the process can get more.
#pragma once

#include <malloc.h>
#include <sys/mman.h>

#include <algorithm>

#include "base/bytes.h"

namespace weft {

class HeapUsage {
public:
    void hold(std::size_t size)
    {
        held_ += size;
        if (held_ >= large_backlog)
            trim_below_ = std::max(trim_below_, held_ / trim_ratio);
    }
    void release(std::size_t size) { held_ -= size; }

    // Whether peers can be promised that much more, within a limit such as `ulimit -v`. It asks the
    // kernel only as a backlog grows.
    bool allows(std::size_t promised) { return held_ < checked_up_to_ || check(promised); }

    // Whether a large backlog has shrunk so far that its memory should go back to the system.
    bool should_trim() const { return held_ < trim_below_; }

    // Follows freeing that memory.
    void trim()
    {
        malloc_trim(0); // free() gives back only the top of the heap.
        trim_below_ = (held_ + trim_ratio - 1) / trim_ratio;
        checked_up_to_ = held_ + check_interval;
    }

private:
    static constexpr std::size_t check_interval = 1_MiB;
    static constexpr std::size_t large_backlog = 16_MiB;
    static constexpr std::size_t trim_ratio = 32;

    [[gnu::noinline]] bool check(std::size_t promised)
    {
        // For what arrives until the next check, what is under way already, and the application.
        constexpr std::size_t margin = 8_MiB;
        const std::size_t size = promised + margin;
        void* room =
            mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
        if (room == MAP_FAILED)
            return false;
        munmap(room, size);
        checked_up_to_ = held_ + check_interval;
        return true;
    }

    std::size_t held_ = 0;
    std::size_t checked_up_to_ = check_interval;
    std::size_t trim_below_ = 0;
};

} // namespace weft
