#pragma once

#include "coll/call.h"
#include "coll/scratch.h"

namespace weft::coll {

// What one message is sent from or received into. A reducing one combines the bytes where the link
// hands them over, which within a host is in shared memory.
class Portion final : public GenericDatatype {
public:
    void aim_at(Operand place) { aim_at(place, {}, nullptr); }
    // `place` gets `own` combined with what arrives, in order. They may be the same.
    void aim_at(Operand place, Operand own, const Reducer* reducer)
    {
        place_ = place;
        own_ = own;
        reducer_ = reducer;
    }

    void read(std::size_t offset, MutableBytes to) const override { (place_ + offset).read(to); }
    void write(std::size_t offset, Bytes from) override;

private:
    void reduce(std::size_t offset, Bytes operands);

    Operand place_;
    Operand own_;
    const Reducer* reducer_ = nullptr;
    Scratch split_element_;
    Scratch values_;
    Scratch operands_;
};

} // namespace weft::coll
