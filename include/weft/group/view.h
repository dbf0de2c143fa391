// Strided arrays of any dimension, which are sent and received where they lie.
#pragma once

#include <weft/group/error.h>

#include <algorithm>
#include <array>
#include <concepts>
#include <cstdint>
#include <ranges>
#include <utility>

namespace weft {
inline namespace v1 {

inline constexpr std::size_t max_dimensions = 16;

// One integer for each dimension, written as {rows, columns} or taken from a range.
class Indices {
public:
    template <std::integral... Integer>
    requires(sizeof...(Integer) <= max_dimensions) Indices(Integer... values)
        : size_{sizeof...(values)}
    {
        [[maybe_unused]] std::size_t next = 0;
        ((values_[next++] = static_cast<std::int64_t>(values)), ...);
    }

    template <class Range>
    requires(!std::same_as<Range, Indices> && std::integral<std::ranges::range_value_t<Range>>)
        Indices(const Range& values)
    {
        for (const auto value : values)
            push_back(static_cast<std::int64_t>(value));
    }

    void push_back(std::int64_t value);

    std::size_t size() const { return size_; }
    const std::int64_t* begin() const { return values_.data(); }
    const std::int64_t* end() const { return begin() + size_; }
    std::int64_t operator[](std::size_t dimension) const { return values_[dimension]; }
    std::int64_t& operator[](std::size_t dimension) { return values_[dimension]; }

    bool operator==(const Indices& other) const
    {
        return std::equal(begin(), end(), other.begin(), other.end());
    }

private:
    std::size_t size_ = 0;
    std::array<std::int64_t, max_dimensions> values_{};
};

namespace detail {

struct Geometry {
    Indices extents;
    Indices strides;
    std::size_t size;
    bool is_contiguous;
};

} // namespace detail

template <class T>
class View;

// Where the elements of an array lie, from its first. It is prepared for the fabric once, and then
// serves any buffer, group and thread. Elements travel in index order, the last dimension fastest.
class Layout {
public:
    // Strides count elements, and may be negative.
    Layout(const Indices& extents, const Indices& strides);
    static Layout row_major(const Indices& extents);

    const Indices& extents() const { return geometry_->extents; }
    const Indices& strides() const { return geometry_->strides; }
    std::size_t size() const { return geometry_->size; }
    const detail::Geometry& geometry() const { return *geometry_; }

    template <class T>
    View<T> at(T* first) const
    {
        return {first, *this};
    }

    // Each of these throws unless it is given what fits the dimensions.
    std::int64_t offset_of_block(const Indices& origin, const Indices& extents) const;
    Layout permuted(const Indices& order) const;
    Layout transposed() const;

private:
    std::shared_ptr<const detail::Geometry> geometry_;
};

// A pointer and a layout. It owns no elements.
template <class T>
class View {
public:
    using element_type = T;

    // A template, so that two numbers in braces are extents and no layout.
    template <std::same_as<Layout> Given>
    View(T* first, Given layout) : first_{first}, layout_{std::move(layout)}
    {}
    View(T* first, const Indices& extents) : View{first, Layout::row_major(extents)} {}
    View(T* first, const Indices& extents, const Indices& strides)
        : View{first, Layout{extents, strides}}
    {}

    T* data() const { return first_; }
    const Layout& layout() const { return layout_; }
    std::int64_t extent(std::size_t dimension) const { return layout_.extents()[dimension]; }
    std::size_t size() const { return layout_.size(); }

    template <std::integral... Integer>
    T& operator()(Integer... index) const
    {
        [[maybe_unused]] const std::int64_t* stride = layout_.strides().begin();
        std::int64_t offset = 0;
        ((offset += static_cast<std::int64_t>(index) * *stride++), ...);
        return first_[offset];
    }

    View block(const Indices& origin, const Indices& extents) const
    {
        return {first_ + layout_.offset_of_block(origin, extents), extents, layout_.strides()};
    }
    // Dimension d of the result is dimension order[d] of this.
    View permuted(const Indices& order) const { return {first_, layout_.permuted(order)}; }
    View transposed() const { return {first_, layout_.transposed()}; }

    // In the order of travel.
    template <class Visit>
    void for_each(const Visit& visit) const
    {
        if (size() > 0)
            visit_from(first_, 0, visit);
    }

private:
    template <class Visit>
    void visit_from(T* first, std::size_t dimension, const Visit& visit) const
    {
        if (dimension == layout_.extents().size()) {
            visit(*first);
            return;
        }
        for (std::int64_t index = 0; index < extent(dimension); ++index)
            visit_from(first + index * layout_.strides()[dimension], dimension + 1, visit);
    }

    T* first_;
    Layout layout_;
};

// Shaped like std::mdspan, with a plain pointer for its handle.
template <class T>
concept MdspanLike = requires(const T& array)
{
    requires std::is_pointer_v<std::remove_cvref_t<decltype(array.data_handle())>>;
    array.rank();
    array.extent(0);
    array.stride(0);
};

template <class T>
View<T> view_of(const View<T>& view)
{
    return view;
}

template <class Array>
requires MdspanLike<std::remove_cvref_t<Array>>
auto view_of(Array&& array)
{
    Indices extents;
    Indices strides;
    for (std::size_t dimension = 0; dimension < array.rank(); ++dimension) {
        extents.push_back(static_cast<std::int64_t>(array.extent(dimension)));
        strides.push_back(static_cast<std::int64_t>(array.stride(dimension)));
    }
    const Layout layout{extents, strides};
    auto* first = array.data_handle();
    // A mapping of the user's own need not start at the handle.
    if constexpr (requires { array.mapping(); }) {
        const auto origin = [&]<std::size_t... dimension>(std::index_sequence<dimension...>)
        {
            return array.mapping()((0 * dimension)...);
        };
        if (layout.size() > 0)
            first += origin(std::make_index_sequence<std::remove_cvref_t<Array>::rank()>{});
    }
    return layout.at(first);
}

} // namespace v1
} // namespace weft
