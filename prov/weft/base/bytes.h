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

// memcpy, without the call for the sizes at which the call would cost more than the copy.
[[gnu::always_inline]] inline void copy_bytes(void* destination, const void* source,
                                              std::size_t size)
{
    auto* to = static_cast<std::byte*>(destination);
    const auto* from = static_cast<const std::byte*>(source);
    const auto copy_both_ends = [&](std::size_t width) {
        std::memcpy(to, from, width);
        std::memcpy(to + size - width, from + size - width, width);
    };
    if (size - 8 <= 8) {
        copy_both_ends(8);
    } else if (size > 32) {
        std::memcpy(to, from, size);
    } else if (size > 16) {
        copy_both_ends(16);
    } else if (size >= 4) {
        copy_both_ends(4);
    } else if (size > 0) {
        copy_both_ends(1);
        to[size / 2] = from[size / 2];
    }
}

} // namespace weft
