#include "coll/lineup.h"

#include <algorithm>

namespace weft::coll {

Lineup::Lineup(const Roster& roster, std::size_t first, const Blocks& blocks, Operand buffer)
    : roster_(roster), first_(first), blocks_(blocks), buffer_(buffer), starts_(roster.size() + 1)
{
    for (std::size_t index = 0; index < roster.size(); ++index) {
        starts_[index + 1] = starts_[index] + blocks.size(rank_at(index));
        is_in_order_ &= rank_at(index) == index;
    }
}

template <class Byte>
void Lineup::for_each_part(std::size_t offset, std::span<Byte> bytes, auto visit) const
{
    std::size_t index =
        std::upper_bound(starts_.begin(), starts_.end(), offset) - starts_.begin() - 1;
    for (; !bytes.empty(); ++index) {
        const std::size_t size = std::min(bytes.size(), start(index + 1) - offset);
        visit(buffer_ + (blocks_.start(rank_at(index)) + offset - start(index)), bytes.first(size));
        offset += size;
        bytes = bytes.subspan(size);
    }
}

void Lineup::read(std::size_t offset, MutableBytes to) const
{
    for_each_part(offset, to, [](Operand place, MutableBytes part) { place.read(part); });
}

void Lineup::write(std::size_t offset, Bytes from)
{
    for_each_part(offset, from, [](Operand place, Bytes part) { place.write(part); });
}

} // namespace weft::coll
