#include "base/bytes.h"

#include <algorithm>
#include <cstdint>

#ifdef __x86_64__
#include <cpuid.h>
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

unsigned processor_family()
{
    unsigned signature = 0;
    unsigned unused = 0;
    __get_cpuid(1, &signature, &unused, &unused, &unused);
    return (signature >> 8 & 0xf) + (signature >> 20 & 0xff);
}

} // namespace
#endif

bool overwrites_lines_unread()
{
#ifdef __x86_64__
    static const bool is_zen_5 = __builtin_cpu_is("amd") && processor_family() >= 26;
    return is_zen_5;
#else
    return false;
#endif
}

// glibc's choice between these differs with its version, and is made for a single core's memory.
void copy_long(void* destination, const void* source, std::size_t size)
{
#ifdef __x86_64__
    if (size <= 1_MiB && overwrites_lines_unread()) {
        asm volatile("rep movsb" : "+D"(destination), "+S"(source), "+c"(size) : : "memory");
        return;
    }
    // On AMD's earlier processors, that takes 1.4 times as long to fetch lines from another core.
    if (size <= 1_MiB && __builtin_cpu_is("amd") && __builtin_cpu_supports("avx2"))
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
