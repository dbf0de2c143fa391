#include "coll/operand.h"

#include <algorithm>
#include <array>

namespace weft::coll {

void Operand::copy_from(Operand from, std::size_t size) const
{
    if (from == *this)
        return;
    if (is_plain())
        return from.read({data(), size});
    if (from.is_plain())
        return write({from.data(), size});

    std::array<std::byte, 8_KiB> tile;
    for (std::size_t done = 0; done < size; done += tile.size()) {
        const MutableBytes part{tile.data(), std::min(tile.size(), size - done)};
        (from + done).read(part);
        (*this + done).write(part);
    }
}

} // namespace weft::coll
