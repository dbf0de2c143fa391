// Views of raw memory, and moving plain structs in and out of them.
#pragma once

#include <cstddef>
#include <cstring>
#include <span>
#include <type_traits>

namespace weft {

using Bytes = std::span<const std::byte>;
using MutableBytes = std::span<std::byte>;

inline constexpr std::size_t cache_line = 64;

constexpr std::size_t operator""_KiB(unsigned long long count)
{
    return count << 10;
}

constexpr std::size_t operator""_MiB(unsigned long long count)
{
    return count << 20;
}

// Structs with no padding, whose every byte may therefore go on the wire.
template <class T>
concept Packed = std::has_unique_object_representations_v<T>;

template <Packed T>
Bytes bytes_of(const T& value)
{
    return std::as_bytes(std::span{&value, 1});
}

// A private copy: what has been validated cannot change afterwards, even in shared memory.
template <Packed T>
T load(const void* from)
{
    T value;
    std::memcpy(&value, from, sizeof value);
    return value;
}

template <std::size_t width>
[[gnu::always_inline]] inline void copy_both_ends(std::byte* to, const std::byte* from,
                                                  std::size_t size)
{
    std::memcpy(to, from, width);
    std::memcpy(to + size - width, from + size - width, width);
}

inline constexpr std::size_t small_copy_max = 32;

// memcpy without the call, for up to `small_copy_max` bytes.
[[gnu::always_inline]] inline void copy_small(void* destination, const void* source,
                                              std::size_t size)
{
    auto* to = static_cast<std::byte*>(destination);
    const auto* from = static_cast<const std::byte*>(source);
    if (size - 8 <= 8) [[likely]] {
        copy_both_ends<8>(to, from, size);
    } else if (size > 16) {
        copy_both_ends<16>(to, from, size);
    } else if (size >= 4) {
        copy_both_ends<4>(to, from, size);
    } else if (size > 0) {
        copy_both_ends<1>(to, from, size);
        to[size / 2] = from[size / 2];
    }
}

// memcpy for at least `least_long_copy` bytes, which may be in another core's cache.
inline constexpr std::size_t least_long_copy = 2_KiB;
void copy_long(void* destination, const void* source, std::size_t size);

// Whether copy_long() is known not to fetch the lines that it overwrites. Between far cores, that
// makes it three times as fast as a loop.
bool overwrites_lines_unread();

// memcpy that leaves the destination in main memory, where the processor has a way to.
void copy_around_caches(std::byte* to, const std::byte* from, std::size_t size);

// memcpy that also takes null for an empty range.
inline void copy_bytes(void* destination, const void* source, std::size_t size)
{
    if (size <= small_copy_max)
        copy_small(destination, source, size);
    else if (size < least_long_copy)
        std::memcpy(destination, source, size);
    else
        copy_long(destination, source, size);
}

} // namespace weft
