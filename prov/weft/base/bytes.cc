#include "base/bytes.h"

#include <cstdint>

namespace weft {

#ifdef __x86_64__
namespace {

[[gnu::target("avx2")]] void copy_by_lines(std::byte* to, const std::byte* from, std::size_t size)
{
    using Half [[gnu::vector_size(cache_line / 2), gnu::aligned(1), gnu::may_alias]] = char;
    const auto copy_line = [&](std::size_t at) __attribute__((always_inline, target("avx2")))
    {
        const Half first = *reinterpret_cast<const Half*>(from + at);
        const Half second = *reinterpret_cast<const Half*>(from + at + sizeof first);
        *reinterpret_cast<Half*>(to + at) = first;
        *reinterpret_cast<Half*>(to + at + sizeof first) = second;
    };

    copy_line(0);
    const std::size_t last = size - cache_line;
    for (std::size_t at = cache_line - reinterpret_cast<std::uintptr_t>(to) % cache_line; at < last;
         at += cache_line)
        copy_line(at);
    copy_line(last);
}

} // namespace
#endif

// From this size on glibc uses `rep movsb`. On AMD's processors that takes up to 1.4 times as long
// as a loop to fetch lines from another core.
void copy_long(void* destination, const void* source, std::size_t size)
{
#ifdef __x86_64__
    if (__builtin_cpu_is("amd") && __builtin_cpu_supports("avx2") && size <= 1_MiB)
        return copy_by_lines(static_cast<std::byte*>(destination),
                             static_cast<const std::byte*>(source), size);
#endif
    std::memcpy(destination, source, size);
}

} // namespace weft
