#include "base/os/heap_usage.h"

#include <malloc.h>
#include <sys/mman.h>

namespace weft {

bool HeapUsage::check(std::size_t promised)
{
    // For what arrives until the next check, what is under way already, and the application.
    constexpr std::size_t margin = 8_MiB;
    const std::size_t size = promised + margin;
    void* room = mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (room == MAP_FAILED)
        return false;
    munmap(room, size);
    checked_up_to_ = held_ + check_interval;
    return true;
}

void HeapUsage::trim()
{
    malloc_trim(0); // free() gives back only the top of the heap.
    trim_below_ = (held_ + trim_ratio - 1) / trim_ratio;
    checked_up_to_ = held_ + check_interval;
}

} // namespace weft
