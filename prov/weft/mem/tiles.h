// Cuts part of a layout into pieces that are regular enough to copy at once.
#pragma once

#include <algorithm>

#include "mem/layout.h"

namespace weft {

// Whole runs in two dimensions. A row is a line of runs that travel one after the other.
struct Tile {
    std::byte* start;
    std::size_t run;
    Dimension rows;
    Dimension columns;
};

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

// Pairs the `packed` bytes with their places, from `offset` on. `on_part` gets the place, the bytes
// and the size of part of a run, and `on_tile` gets a Tile and its bytes.
template <class Byte>
void for_each_tile(const Layout& layout, std::byte* start, std::size_t offset,
                   std::span<Byte> packed, auto on_part, auto on_tile)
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
            on_part(position.place() + within, packed.data(), size);
            position.advance(0, 1);
        } else if (runs < columns.count || position.left_at(0) < columns.count) {
            const std::size_t count = std::min(runs, position.left_at(0));
            size = count * run;
            on_tile(Tile{position.place(), run, {1, 0}, {count, columns.stride}}, packed.data());
            position.advance(0, count);
        } else {
            const std::size_t rows = std::min(runs / columns.count, position.left_at(1));
            size = rows * columns.count * run;
            on_tile(Tile{position.place(), run, {rows, position.at(1).stride}, columns},
                    packed.data());
            position.advance(1, rows);
        }
        packed = packed.subspan(size);
    }
}

} // namespace weft
