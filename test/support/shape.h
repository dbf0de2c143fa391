// Random strided layouts, and a naive loop over them.
#pragma once

#include "payload.h"

#include <cstddef>
#include <vector>

namespace weft::test {

struct Shape {
    struct Dimension {
        std::size_t count;
        std::ptrdiff_t stride;
    };

    // Of that many bytes, which do not overlap: any order in memory, with gaps and negative
    // strides.
    static Shape holding(std::size_t size, Random& random);

    std::size_t size() const;
    // Of each element from the first, in order.
    std::vector<std::ptrdiff_t> offsets() const;

    std::size_t element_size;
    std::vector<Dimension> dimensions;
};

// Blank memory that is just large enough for a shape.
class ShapedBytes {
public:
    explicit ShapedBytes(const Shape& shape);

    std::uint8_t* start() { return storage_.data() - lowest_; }
    Bytes& storage() { return storage_; }

    void assign(ByteView packed);
    Bytes packed() const;
    // Its elements hold those bytes, and the gaps are still blank.
    void check_holds(ByteView packed, Where where = {}) const;

private:
    std::size_t element_size_;
    std::vector<std::ptrdiff_t> offsets_;
    std::ptrdiff_t lowest_ = 0;
    Bytes storage_;
};

} // namespace weft::test
