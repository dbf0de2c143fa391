#pragma once

#include "coll/call.h"
#include "coll/roster.h"

namespace weft::coll {

// The blocks of a buffer host by host, so that those of a host or a subtree make one message.
class Lineup final : public GenericDatatype {
public:
    // It goes round from the member at the position `first`. The blocks must outlive it.
    Lineup(const Roster& roster, std::size_t first, const Blocks& blocks, Operand buffer);

    Rank rank_at(std::size_t index) const
    {
        return roster_.rank_at((first_ + index) % roster_.size());
    }
    // For the number of members, that is the end.
    std::size_t start(std::size_t index) const { return starts_[index]; }
    Operand whole() { return is_in_order_ ? buffer_ : Operand{*this}; }

    void read(std::size_t offset, MutableBytes to) const override;
    void write(std::size_t offset, Bytes from) override;

private:
    template <class Byte>
    void for_each_part(std::size_t offset, std::span<Byte> bytes, auto visit) const;

    const Roster& roster_;
    std::size_t first_;
    const Blocks& blocks_;
    Operand buffer_;
    std::vector<std::size_t> starts_;
    bool is_in_order_ = true;
};

} // namespace weft::coll
