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
                 BufferRef buffer);

    Rank rank_at(std::size_t index) const
    {
        return topology_.rank_at((first_ + index) % topology_.size());
    }
    // For the number of members, this gives the end.
    std::size_t start(std::size_t index) const { return starts_[index]; }
    BufferRef whole() { return is_in_order_ ? buffer_ : BufferRef{*this}; }

    void read(std::size_t offset, MutableBytes to) const override;
    void write(std::size_t offset, Bytes from) override;

private:
    template <class Byte>
    void for_each_part(std::size_t offset, std::span<Byte> bytes, auto visit) const;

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
    void write(std::size_t offset, Bytes from) override;

private:
    void reduce(std::size_t offset, Bytes operands);

    BufferRef place_;
    BufferRef own_;
    const Reducer* reducer_ = nullptr;
    Scratch split_element_;
    Scratch values_;
    Scratch operands_;
};

} // namespace weft::coll
