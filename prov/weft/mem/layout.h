// Where the elements of a strided array lie, and in which order they travel.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <span>

namespace weft {

struct Dimension {
    std::size_t count;
    std::ptrdiff_t stride; // in bytes
};

// It is kept in its simplest form: runs of bytes, in as few dimensions as describe them.
class Layout {
public:
    static constexpr std::size_t most_dimensions = 16;

    // The last dimension varies fastest. Throws if a size or an offset would overflow.
    Layout(std::size_t element_size, std::span<const Dimension> dimensions);

    std::size_t size() const { return size_; }
    std::size_t run() const { return run_; }
    std::span<const Dimension> dimensions() const { return {dimensions_.data(), dimension_count_}; }
    bool is_contiguous() const { return dimension_count_ == 0; }

    // Its bytes lie from `before()` bytes below its first element on, within `span()` bytes.
    std::size_t before() const { return before_; }
    std::size_t span() const { return span_; }

    // Whether two elements share a byte, or are so entangled that a bounded search cannot tell.
    bool may_overlap() const;

private:
    void simplify(std::span<const Dimension> dimensions);

    std::size_t run_;
    std::size_t size_;
    std::size_t before_ = 0;
    std::size_t span_;
    std::size_t dimension_count_ = 0;
    std::array<Dimension, most_dimensions> dimensions_;
};

} // namespace weft
