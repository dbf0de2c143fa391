#pragma once

#include <algorithm>
#include <cstdint>

#include "base/bytes.h"

namespace weft {

// Addresses, whether or not anything is mapped there.
struct Extent {
    static Extent of(const void* start, std::size_t size)
    {
        const auto address = reinterpret_cast<std::uintptr_t>(start);
        return {address, address + size};
    }
    static Extent of(Bytes bytes) { return of(bytes.data(), bytes.size()); }

    std::size_t size() const { return end - start; }
    bool contains(Extent other) const { return start <= other.start && other.end <= end; }
    bool overlaps(Extent other) const { return start < other.end && other.start < end; }
    Extent spanning(Extent other) const
    {
        return {std::min(start, other.start), std::max(end, other.end)};
    }
    void* address() const { return reinterpret_cast<void*>(start); }
    bool operator==(const Extent&) const = default;

    std::uintptr_t start = 0;
    std::uintptr_t end = 0;
};

} // namespace weft
