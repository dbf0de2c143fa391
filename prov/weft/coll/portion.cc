#include "coll/portion.h"

#include <algorithm>

namespace weft::coll {

namespace {

constexpr std::size_t tile_size = 4_KiB;

// An application's function gets what any type of that size could need, up to malloc's alignment.
bool suits(const Reducer& reducer, const std::byte* operands)
{
    const std::size_t alignment =
        std::min(reducer.element_size & -reducer.element_size, alignof(std::max_align_t));
    return reducer.kernel || reinterpret_cast<std::uintptr_t>(operands) % alignment == 0;
}

} // namespace

void Portion::write(std::size_t offset, Bytes from)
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
            std::byte* split = split_element_.with_room_for(element);
            copy_bytes(split + within, from.data(), size);
            if (within + size == element)
                reduce(offset - within, {split, element});
        }
        offset += size;
        from = from.subspan(size);
    }
}

void Portion::reduce(std::size_t offset, Bytes operands)
{
    const Reducer& reducer = *reducer_;
    const bool is_plain = place_.is_plain() && own_.is_plain();
    const bool is_aligned = suits(reducer, operands.data());
    if (is_plain && is_aligned)
        return reducer.apply(place_.data() + offset, own_.data() + offset, operands.data(),
                             operands.size());

    const std::size_t tile =
        std::max<std::size_t>(tile_size / reducer.element_size, 1) * reducer.element_size;
    for (std::size_t done = 0; done < operands.size(); done += tile) {
        const std::size_t size = std::min(tile, operands.size() - done);
        const std::byte* right = operands.data() + done;
        if (!is_aligned)
            right =
                static_cast<std::byte*>(std::memcpy(operands_.with_room_for(tile), right, size));
        const MutableBytes values{values_.with_room_for(tile), size};
        (own_ + offset + done).read(values);
        reducer.apply(values.data(), values.data(), right, size);
        (place_ + offset + done).write(values);
    }
}

} // namespace weft::coll
