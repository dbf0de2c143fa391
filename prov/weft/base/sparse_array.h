// An array that reads as zero, and costs memory only for the pages that have been written.
#pragma once

#include <algorithm>
#include <type_traits>

#include "base/os/mapping.h"

namespace weft {

template <class T>
class SparseArray {
    static_assert(std::is_trivially_copyable_v<T>);

public:
    std::size_t size() const { return size_; }

    T& operator[](std::size_t index) { return memory_.as<T>()[index]; }
    const T& operator[](std::size_t index) const { return memory_.as<T>()[index]; }

    // Elements may move.
    void grow_to(std::size_t size)
    {
        // NOLINTNEXTLINE(bugprone-sizeof-expression): elements may well be pointers
        const std::size_t needed = size * sizeof(T);
        if (needed > memory_.size())
            memory_.grow_private(std::max({needed, 2 * memory_.size(), std::size_t{4096}}));
        size_ = std::max(size_, size);
    }

private:
    Mapping memory_;
    std::size_t size_ = 0;
};

} // namespace weft
