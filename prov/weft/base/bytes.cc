#include "base/bytes.h"

#include <algorithm>
#include <cstdint>

#ifdef __x86_64__
#include <emmintrin.h>
#endif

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

void copy_around_caches(std::byte* to, const std::byte* from, std::size_t size)
{
#ifdef __x86_64__
    // Only whole lines: a partial one would have to be read first.
    const std::size_t head = std::min(size, -reinterpret_cast<std::uintptr_t>(to) % cache_line);
    const std::size_t end = size - (size - head) % cache_line;
#pragma GCC unroll 4
    for (std::size_t at = head; at < end; at += sizeof(__m128i)) {
        _mm_stream_si128(reinterpret_cast<__m128i*>(to + at),
                         _mm_loadu_si128(reinterpret_cast<const __m128i*>(from + at)));
    }
    copy_bytes(to, from, head);
    copy_bytes(to + end, from + end, size - end);
    _mm_sfence();
#else
    copy_bytes(to, from, size);
#endif
}

} // namespace weft
