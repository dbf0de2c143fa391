#include "coll/datatypes.h"

namespace weft::coll {
namespace {

constexpr std::size_t tile_size = 4_KiB;

// An application's function gets what any type of that size could need, up to malloc's alignment.
bool is_aligned_for(const Reducer& reducer, const std::byte* operands)
{
    const std::size_t alignment =
        std::min(reducer.element_size & -reducer.element_size, alignof(std::max_align_t));
    return reducer.kernel || reinterpret_cast<std::uintptr_t>(operands) % alignment == 0;
}

} // namespace

void MessageBuffer::write(std::size_t offset, Bytes from)
{
    if (!reducer_)
        return (place_ + offset).write(from);

    const std::size_t element = reducer_->element_size;
    while (!from.empty()) {
        const std::size_t within = offset % element;
        std::size_t size = from.size() - from.size() % element;
        if (within == 0 && size > 0) {
            reduce(offset, from.first(size));
        } else {
            size = std::min(element - within, from.size());
            std::byte* split = split_element_.reserve(element);
            copy_bytes(split + within, from.data(), size);
            if (within + size == element)
                reduce(offset - within, {split, element});
        }
        offset += size;
        from = from.subspan(size);
    }
}

void MessageBuffer::reduce(std::size_t offset, Bytes operands)
{
    const Reducer& reducer = *reducer_;
    const bool is_contiguous = place_.is_contiguous() && own_.is_contiguous();
    const bool is_aligned = is_aligned_for(reducer, operands.data());
    if (is_contiguous && is_aligned)
        return reducer.apply(place_.data() + offset, own_.data() + offset, operands.data(),
                             operands.size());

    const std::size_t tile =
        std::max<std::size_t>(tile_size / reducer.element_size, 1) * reducer.element_size;
    for (std::size_t done = 0; done < operands.size(); done += tile) {
        const std::size_t size = std::min(tile, operands.size() - done);
        const std::byte* right = operands.data() + done;
        if (!is_aligned)
            right = static_cast<std::byte*>(std::memcpy(operands_.reserve(tile), right, size));
        const MutableBytes values{values_.reserve(tile), size};
        (own_ + offset + done).read(values);
        reducer.apply(values.data(), values.data(), right, size);
        (place_ + offset + done).write(values);
    }
}

BlocksByHost::BlocksByHost(const Topology& topology, std::size_t first, const Blocks& blocks,
                           BufferRef buffer)
    : topology_(topology), first_(first), blocks_(blocks), buffer_(buffer),
      starts_(topology.size() + 1)
{
    for (std::size_t index = 0; index < topology.size(); ++index) {
        starts_[index + 1] = starts_[index] + blocks.size(rank_at(index));
        is_in_order_ &= rank_at(index) == index;
    }
}

template <class Byte>
void BlocksByHost::for_each_part(std::size_t offset, std::span<Byte> bytes, auto visit) const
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

void BlocksByHost::read(std::size_t offset, MutableBytes to) const
{
    for_each_part(offset, to, [](BufferRef place, MutableBytes part) { place.read(part); });
}

void BlocksByHost::write(std::size_t offset, Bytes from)
{
    for_each_part(offset, from, [](BufferRef place, Bytes part) { place.write(part); });
}

} // namespace weft::coll
