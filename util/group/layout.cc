#include "layout.h"

#include "text.h"

#include <map>
#include <mutex>
#include <numeric>

namespace weft {

using runtime::concat;
using runtime::list_indices;

namespace {

// As weft_ext(3) has it.
constexpr std::int64_t widest_span = std::int64_t{1} << 61;

struct PreparedGeometry : detail::Geometry {
    mutable std::mutex lock;
    mutable std::map<std::size_t, Handle<fid_weft_layout>> by_element_size;
};

[[noreturn]] void throw_too_large(const Indices& extents)
{
    throw Error(Cause::too_large, concat("an array with the extents ", list_indices(extents),
                                         " holds or spans more than 2^61 bytes"));
}

std::int64_t product_within_span(std::int64_t one, std::int64_t other, const Indices& extents)
{
    std::int64_t product = 0;
    if (__builtin_mul_overflow(one, other, &product) || product > widest_span ||
        product < -widest_span)
        throw_too_large(extents);
    return product;
}

} // namespace

void Indices::push_back(std::int64_t value)
{
    if (size_ == max_dimensions)
        throw Error(Cause::too_large,
                    concat("an array has at most ", max_dimensions, " dimensions"));
    values_[size_++] = value;
}

Layout::Layout(const Indices& extents, const Indices& strides)
{
    if (extents.size() != strides.size() ||
        std::ranges::any_of(extents, [](auto extent) { return extent < 0; }))
        throw Error(Cause::invalid,
                    concat("the extents ", list_indices(extents), " and the strides ",
                           list_indices(strides), " describe no array"));
    std::int64_t size = 1;
    std::int64_t span = 0;
    bool is_contiguous = true;
    for (std::size_t dimension = extents.size(); dimension-- > 0;) {
        is_contiguous &= extents[dimension] == 1 || strides[dimension] == size;
        size = product_within_span(size, extents[dimension], extents);
        span += std::abs(product_within_span(strides[dimension], extents[dimension], extents));
        if (span > widest_span)
            throw_too_large(extents);
    }
    auto geometry = std::make_shared<PreparedGeometry>();
    static_cast<detail::Geometry&>(*geometry) = {extents, strides, static_cast<std::size_t>(size),
                                                 is_contiguous || size == 0};
    geometry_ = std::move(geometry);
}

Layout Layout::row_major(const Indices& extents)
{
    Indices strides = extents;
    std::int64_t stride = 1;
    for (std::size_t dimension = extents.size(); dimension-- > 0;) {
        strides[dimension] = stride;
        stride = product_within_span(stride, extents[dimension], extents);
    }
    return {extents, strides};
}

std::int64_t Layout::offset_of_block(const Indices& origin, const Indices& sizes) const
{
    const std::size_t dimensions = extents().size();
    bool fits = origin.size() == dimensions && sizes.size() == dimensions;
    for (std::size_t dimension = 0; fits && dimension < dimensions; ++dimension)
        fits = origin[dimension] >= 0 && sizes[dimension] >= 0 &&
               sizes[dimension] <= extents()[dimension] - origin[dimension];
    if (!fits)
        throw Error(Cause::invalid,
                    concat("a block of ", list_indices(sizes), " at ", list_indices(origin),
                           " does not fit in ", list_indices(extents())));
    if (std::ranges::count(sizes, 0) > 0) // Its origin may lie past the end.
        return 0;
    return std::inner_product(origin.begin(), origin.end(), strides().begin(), std::int64_t{0});
}

Layout Layout::permuted(const Indices& order) const
{
    const auto dimensions = static_cast<std::int64_t>(extents().size());
    std::vector<std::int64_t> all(extents().size());
    std::iota(all.begin(), all.end(), 0);
    if (!std::ranges::is_permutation(order, all))
        throw Error(Cause::invalid,
                    concat(list_indices(order), " is no order of ", dimensions, " dimensions"));
    Indices new_extents;
    Indices new_strides;
    for (const std::int64_t dimension : order) {
        new_extents.push_back(extents()[static_cast<std::size_t>(dimension)]);
        new_strides.push_back(strides()[static_cast<std::size_t>(dimension)]);
    }
    return {new_extents, new_strides};
}

Layout Layout::transposed() const
{
    Indices order;
    for (auto dimension = static_cast<std::int64_t>(extents().size()); dimension-- > 0;)
        order.push_back(dimension);
    return permuted(order);
}

const fid_weft_layout* runtime::layout_for(const detail::Buffer& buffer, const fi_weft_ops& weft)
{
    if (!buffer.layout)
        return nullptr;
    const auto& geometry = static_cast<const PreparedGeometry&>(buffer.layout->geometry());
    const std::lock_guard guard{geometry.lock};
    auto& handle = geometry.by_element_size[buffer.element_size];
    if (!handle) {
        std::vector<fi_weft_dim> dimensions;
        dimensions.reserve(geometry.extents.size());
        for (std::size_t index = 0; index < geometry.extents.size(); ++index)
            dimensions.push_back(
                {static_cast<std::size_t>(geometry.extents[index]),
                 product_within_span(geometry.strides[index],
                                     static_cast<std::int64_t>(buffer.element_size),
                                     geometry.extents)});
        fid_weft_layout* opened = nullptr;
        const int result =
            weft.layout_open(buffer.element_size, dimensions.data(), dimensions.size(), &opened);
        if (result == -FI_EOVERFLOW)
            throw_too_large(geometry.extents);
        check(result, "prepare a layout");
        handle.reset(opened);
    }
    return handle.get();
}

void runtime::check_buffer(const detail::Buffer& buffer)
{
    if (buffer.count > widest_span / buffer.element_size)
        throw_too_large({buffer.count});
    if (!buffer.data && buffer.count > 0)
        throw Error(Cause::invalid, concat("an array of ", buffer.count, " elements is null"));
}

} // namespace weft
