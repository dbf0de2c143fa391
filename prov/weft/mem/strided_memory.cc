#include "mem/strided_memory.h"

#include <algorithm>
#include <cstdlib>
#include <type_traits>

namespace weft {
namespace {

// Each copy is between strided memory and packed bytes. It unpacks if those are constant.
template <class Byte>
[[gnu::always_inline]] inline void copy_run(std::byte* strided, Byte* packed, std::size_t size)
{
    if constexpr (std::is_const_v<Byte>)
        copy_bytes(strided, packed, size);
    else
        copy_bytes(packed, strided, size);
}

// Whole runs in two dimensions. A row is a line of runs that travel one after the other.
struct Tile {
    std::byte* start;
    std::size_t run;
    Dimension rows;
    Dimension columns;
};

// With no prefetching: strides that cross pages wait for the TLB, which that only asks twice.
template <std::size_t fixed_run, class Byte>
void copy_tile_of(const Tile tile, Byte* packed)
{
    const std::size_t run = fixed_run != 0 ? fixed_run : tile.run;
    const auto [rows, row_stride] = tile.rows;
    const std::size_t columns = tile.columns.count;
    const std::ptrdiff_t column_stride = tile.columns.stride;
    const std::size_t row_size = columns * run;

    // In a transpose, neighbouring rows share their cache lines. A band of them is copied together,
    // so that each line is fetched once.
    const bool is_transposed = std::abs(row_stride) < std::abs(column_stride) && run < cache_line;
    const std::size_t band = is_transposed ? std::min<std::size_t>(2 * cache_line / run, 16) : 1;

    for (std::size_t row = 0; row < rows; row += band) {
        const std::size_t height = std::min(band, rows - row);
        std::byte* const first = tile.start + static_cast<std::ptrdiff_t>(row) * row_stride;
        const auto place = [&](std::size_t column) {
            return first + static_cast<std::ptrdiff_t>(column) * column_stride;
        };
        Byte* const line = packed + row * row_size;

        for (std::size_t column = 0; column < columns; ++column) {
            copy_run(place(column), line + column * run, run);
            for (std::size_t below = 1; below < height; ++below) {
                copy_run(place(column) + static_cast<std::ptrdiff_t>(below) * row_stride,
                         line + below * row_size + column * run, run);
            }
        }
    }
}

template <class Byte>
void copy_tile(const Tile& tile, Byte* packed)
{
    switch (tile.run) {
    case 1:
        return copy_tile_of<1>(tile, packed);
    case 2:
        return copy_tile_of<2>(tile, packed);
    case 4:
        return copy_tile_of<4>(tile, packed);
    case 8:
        return copy_tile_of<8>(tile, packed);
    case 16:
        return copy_tile_of<16>(tile, packed);
    case 32:
        return copy_tile_of<32>(tile, packed);
    default:
        return copy_tile_of<0>(tile, packed);
    }
}

// A position among a layout's runs.
class RunPosition {
public:
    RunPosition(const Layout& layout, std::byte* start, std::size_t runs)
        : layout_(layout), start_(start)
    {
        advance(0, runs);
    }

    // Levels count from the innermost dimension. Past the outermost, they have one place.
    Dimension at(std::size_t level) const
    {
        const std::span dimensions = layout_.dimensions();
        return level < dimensions.size() ? dimensions[dimensions.size() - 1 - level]
                                         : Dimension{1, 0};
    }
    std::size_t left_at(std::size_t level) const { return at(level).count - indexes_[level]; }
    std::byte* place() const { return start_ + offset_; }

    void advance(std::size_t level, std::size_t steps)
    {
        for (; steps > 0 && level < layout_.dimensions().size(); ++level) {
            const auto [count, stride] = at(level);
            const std::size_t sum = indexes_[level] + steps;
            const std::size_t index = sum < count ? sum : sum % count;
            offset_ += static_cast<std::ptrdiff_t>(index - indexes_[level]) * stride;
            indexes_[level] = index;
            steps = sum < count ? 0 : sum / count;
        }
    }

private:
    const Layout& layout_;
    std::byte* start_;
    std::ptrdiff_t offset_ = 0;
    std::array<std::size_t, Layout::most_dimensions> indexes_{};
};

template <class Byte>
void copy_strided(const Layout& layout, std::byte* start, std::size_t offset,
                  std::span<Byte> packed)
{
    if (packed.empty())
        return;
    const std::size_t run = layout.run();
    RunPosition position{layout, start, offset / run};
    const Dimension columns = position.at(0);

    for (std::size_t within = offset % run; !packed.empty(); within = 0) {
        const std::size_t runs = within == 0 ? packed.size() / run : 0;
        std::size_t size = 0;
        if (runs == 0) {
            size = std::min(run - within, packed.size());
            copy_run(position.place() + within, packed.data(), size);
            position.advance(0, 1);
        } else if (runs < columns.count || position.left_at(0) < columns.count) {
            const std::size_t count = std::min(runs, position.left_at(0));
            size = count * run;
            copy_tile({position.place(), run, {1, 0}, {count, columns.stride}}, packed.data());
            position.advance(0, count);
        } else {
            const std::size_t rows = std::min(runs / columns.count, position.left_at(1));
            size = rows * columns.count * run;
            copy_tile({position.place(), run, {rows, position.at(1).stride}, columns},
                      packed.data());
            position.advance(1, rows);
        }
        packed = packed.subspan(size);
    }
}

} // namespace

void StridedMemory::read(std::size_t offset, MutableBytes to) const
{
    copy_strided(*layout_, start_, offset, to);
}

void StridedMemory::write(std::size_t offset, Bytes from)
{
    copy_strided(*layout_, start_, offset, from);
}

} // namespace weft
