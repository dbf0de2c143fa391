// Carries out the tensors that all ranks are ready for, the small ones packed together.
#pragma once

#include "member.h"
#include "registry.h"

namespace weft::runtime {

class Fusion {
public:
    Fusion(Member& member, Registry& registry, std::size_t threshold)
        : member_{member}, registry_{registry}, threshold_{threshold}
    {}

    // Every rank gives the same tensors in the same order, and so packs them alike.
    Task carry_out(const std::vector<Entry*>& ready);

    std::uint64_t tensors() const { return tensors_; }
    std::uint64_t transfers() const { return transfers_; }

private:
    struct Batch {
        std::vector<Entry*> entries;
        std::size_t bytes = 0;
    };

    void plan(const std::vector<Entry*>& ready);
    std::size_t lanes_wanted() const;
    Task run_lane(std::vector<std::byte>& room);
    static fi_weft_collective call_for(const Batch& batch, void* data,
                                       std::vector<std::size_t>& counts);

    Member& member_;
    Registry& registry_;
    const std::size_t threshold_;

    std::vector<Batch> batches_;
    std::size_t next_batch_ = 0;
    // For each collective that can be in flight, the room in which it packs.
    std::array<std::vector<std::byte>, 4> rooms_;
    std::uint64_t tensors_ = 0;
    std::uint64_t transfers_ = 0;
};

} // namespace weft::runtime
