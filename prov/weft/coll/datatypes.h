// Generic datatypes through which a schedule sends and receives.
#pragma once

#include "coll/args.h"
#include "coll/topology.h"

namespace weft::coll {

// The blocks of a buffer host by host, so that those of a host or a subtree make one message.
class BlocksByHost final : public GenericDatatype {
public:
    // The order starts at the position `first`, and wraps around. The blocks must outlive it.
    BlocksByHost(const Topology& topology, std::size_t first, const Blocks& blocks,
                 BufferRef buffer)
        : topology_(topology), first_(first), blocks_(blocks), buffer_(buffer),
          starts_(topology.size() + 1)
    {
        for (std::size_t index = 0; index < topology.size(); ++index) {
            starts_[index + 1] = starts_[index] + blocks.size(rank_at(index));
            is_in_order_ &= rank_at(index) == index;
        }
    }

    Rank rank_at(std::size_t index) const
    {
        return topology_.rank_at((first_ + index) % topology_.size());
    }
    // For the number of members, this gives the end.
    std::size_t start(std::size_t index) const { return starts_[index]; }
    BufferRef whole() { return is_in_order_ ? buffer_ : BufferRef{*this}; }

    void read(std::size_t offset, MutableBytes to) const override
    {
        for_each_part(offset, to, [](BufferRef place, MutableBytes part) { place.read(part); });
    }

    void write(std::size_t offset, Bytes from) override
    {
        for_each_part(offset, from, [](BufferRef place, Bytes part) { place.write(part); });
    }

private:
    template <class Byte>
    void for_each_part(std::size_t offset, std::span<Byte> bytes, auto visit) const
    {
        std::size_t index = std::ranges::upper_bound(starts_, offset) - starts_.begin() - 1;
        for (; !bytes.empty(); ++index) {
            const std::size_t size = std::min(bytes.size(), start(index + 1) - offset);
            visit(buffer_ + (blocks_.start(rank_at(index)) + offset - start(index)),
                  bytes.first(size));
            offset += size;
            bytes = bytes.subspan(size);
        }
    }

    const Topology& topology_;
    std::size_t first_;
    const Blocks& blocks_;
    BufferRef buffer_;
    std::vector<std::size_t> starts_;
    bool is_in_order_ = true;
};

// What one message is sent from or received into. A reducing one combines the bytes where the link
// hands them over, which within a host is in shared memory.
class MessageBuffer final : public GenericDatatype {
public:
    // With a reducer, `place` gets `own` combined with what arrives, in order. They may be the
    // same.
    void reset(BufferRef place, BufferRef own, const Reducer* reducer)
    {
        place_ = place;
        own_ = own;
        reducer_ = reducer;
    }

    void read(std::size_t offset, MutableBytes to) const override { (place_ + offset).read(to); }

    void write(std::size_t offset, Bytes from) override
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

private:
    void reduce(std::size_t offset, Bytes operands)
    {
        constexpr std::size_t tile_size = 4_KiB;
        const Reducer& reducer = *reducer_;
        const bool is_contiguous = place_.is_contiguous() && own_.is_contiguous();
        const bool is_aligned = reducer.accepts_operands_at(operands.data());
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

    BufferRef place_;
    BufferRef own_;
    const Reducer* reducer_ = nullptr;
    Scratch split_element_;
    Scratch values_;
    Scratch operands_;
};

} // namespace weft::coll
