#include "shape.h"

#include <algorithm>
#include <cstring>
#include <numeric>

namespace weft::test {

namespace {

// Takes a random divisor out of `rest`.
std::size_t take_factor(std::size_t& rest, std::size_t most, Random& random)
{
    std::size_t factor = 1 + random.below(std::min(rest, most));
    while (rest % factor != 0)
        --factor;
    rest /= factor;
    return factor;
}

} // namespace

Shape Shape::holding(std::size_t size, Random& random)
{
    if (size == 0)
        return {1 + random.below(8), {{3, 8}, {0, 16}}};

    Shape shape{take_factor(size, random.below(4) == 0 ? 300 : 32, random), {}};
    for (std::size_t more = random.below(random.below(4) == 0 ? 16 : 3); more > 0; --more)
        shape.dimensions.push_back({take_factor(size, random.below(2) == 0 ? 4 : 200, random), 0});
    shape.dimensions.insert(shape.dimensions.begin() + static_cast<std::ptrdiff_t>(random.below(
                                                           shape.dimensions.size() + 1)),
                            {size, 0});

    // Innermost first.
    std::vector<std::size_t> in_memory(shape.dimensions.size());
    std::iota(in_memory.rbegin(), in_memory.rend(), 0);
    for (std::size_t swaps = random.below(4); swaps > 0; --swaps)
        std::swap(in_memory[random.below(in_memory.size())],
                  in_memory[random.below(in_memory.size())]);

    std::size_t span = shape.element_size;
    for (const std::size_t index : in_memory) {
        Dimension& dimension = shape.dimensions[index];
        const std::size_t stride =
            span + (random.below(2) == 0 ? 0 : 1 + random.below(std::min<std::size_t>(span, 600)));
        dimension.stride = static_cast<std::ptrdiff_t>(stride) * (random.below(4) == 0 ? -1 : 1);
        span += (dimension.count - 1) * stride;
    }
    return shape;
}

std::size_t Shape::size() const
{
    std::size_t size = element_size;
    for (const Dimension& dimension : dimensions)
        size *= dimension.count;
    return size;
}

std::vector<std::ptrdiff_t> Shape::offsets() const
{
    std::vector<std::ptrdiff_t> offsets{0};
    for (const auto& [count, stride] : dimensions) {
        std::vector<std::ptrdiff_t> finer;
        finer.reserve(offsets.size() * count);
        for (const std::ptrdiff_t outer : offsets)
            for (std::size_t index = 0; index < count; ++index)
                finer.push_back(outer + static_cast<std::ptrdiff_t>(index) * stride);
        offsets = std::move(finer);
    }
    return offsets;
}

ShapedBytes::ShapedBytes(const Shape& shape)
    : element_size_{shape.element_size}, offsets_{shape.offsets()}
{
    std::ptrdiff_t highest = 0;
    for (const std::ptrdiff_t offset : offsets_) {
        lowest_ = std::min(lowest_, offset);
        highest = std::max(highest, offset);
    }
    storage_ = blank(highest - lowest_ + element_size_);
}

void ShapedBytes::assign(ByteView packed)
{
    CHECK_EQ(packed.size(), offsets_.size() * element_size_);
    for (std::size_t index = 0; index < offsets_.size(); ++index)
        std::memcpy(start() + offsets_[index], &packed[index * element_size_], element_size_);
}

Bytes ShapedBytes::packed() const
{
    Bytes packed(offsets_.size() * element_size_);
    for (std::size_t index = 0; index < offsets_.size(); ++index)
        std::memcpy(&packed[index * element_size_], &storage_[offsets_[index] - lowest_],
                    element_size_);
    return packed;
}

void ShapedBytes::check_holds(ByteView packed, Where where) const
{
    ShapedBytes expected = *this;
    expected.storage_ = blank(storage_.size());
    expected.assign(packed);
    check_same(storage_, expected.storage_, where);
}

} // namespace weft::test
