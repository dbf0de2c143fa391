#include "mem/strided_memory.h"

#include <algorithm>
#include <cstdlib>
#include <type_traits>

#include "mem/tiles.h"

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

template <class Byte>
void copy_strided(const Layout& layout, std::byte* start, std::size_t offset,
                  std::span<Byte> packed)
{
    for_each_tile(
        layout, start, offset, packed,
        [](std::byte* part, Byte* bytes, std::size_t size) { copy_run(part, bytes, size); },
        [](const Tile& tile, Byte* bytes) { copy_tile(tile, bytes); });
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
