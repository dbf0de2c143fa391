#include "mem/device/placement.h"

#include <utility>

#include "mem/tiles.h"

namespace weft::device {
namespace {

// As on the host, each copy unpacks if the packed bytes are constant.
template <class Byte>
void copy_run(Stream& stream, std::byte* strided, Byte* packed, std::size_t size)
{
    if constexpr (std::is_const_v<Byte>)
        stream.copy(Direction::to_device, strided, packed, size);
    else
        stream.copy(Direction::to_host, packed, strided, size);
}

// A device takes a line of runs in one copy only if they follow each other upward.
bool is_pitch(Dimension line, std::size_t run)
{
    return line.count > 1 && std::cmp_greater_equal(line.stride, run) &&
           std::cmp_less_equal(line.stride, Stream::longest_pitch);
}

template <class Byte>
void copy_line(Stream& stream, std::byte* start, Dimension line, std::size_t run, Rows<Byte> packed)
{
    if (is_pitch(line, run)) {
        const auto pitch = static_cast<std::size_t>(line.stride);
        if constexpr (std::is_const_v<Byte>)
            stream.copy(Direction::to_device, {start, pitch}, packed, run, line.count);
        else
            stream.copy(Direction::to_host, packed, {start, pitch}, run, line.count);
        return;
    }
    for (std::size_t i = 0; i < line.count; ++i) {
        copy_run(stream, start + static_cast<std::ptrdiff_t>(i) * line.stride,
                 packed.start + i * packed.pitch, run);
    }
}

// Row by row or column by column, whichever takes fewer copies.
template <class Byte>
void copy_tile(Stream& stream, const Tile& tile, Byte* packed)
{
    const std::size_t row_size = tile.columns.count * tile.run;
    const bool is_by_column =
        is_pitch(tile.rows, tile.run) &&
        (tile.columns.count < tile.rows.count || !is_pitch(tile.columns, tile.run));
    const Dimension outer = is_by_column ? tile.columns : tile.rows;
    for (std::size_t i = 0; i < outer.count; ++i) {
        copy_line(stream, tile.start + static_cast<std::ptrdiff_t>(i) * outer.stride,
                  is_by_column ? tile.rows : tile.columns, tile.run,
                  is_by_column ? Rows<Byte>{packed + i * tile.run, row_size}
                               : Rows<Byte>{packed + i * row_size, tile.run});
    }
}

template <class Byte>
void copy_placed(Stream& stream, const Placement& place, std::size_t offset, std::span<Byte> packed)
{
    if (!place.layout)
        return copy_run(stream, place.start + offset, packed.data(), packed.size());
    for_each_tile(
        *place.layout, place.start, offset, packed,
        [&](std::byte* part, Byte* bytes, std::size_t size) {
            copy_run(stream, part, bytes, size);
        },
        [&](const Tile& tile, Byte* bytes) { copy_tile(stream, tile, bytes); });
}

} // namespace

void Placement::copy_out(Stream& stream, std::size_t offset, MutableBytes to) const
{
    copy_placed(stream, *this, offset, to);
}

void Placement::copy_in(Stream& stream, std::size_t offset, Bytes from) const
{
    copy_placed(stream, *this, offset, from);
}

} // namespace weft::device
