// Carries out the tensors that all ranks are ready for, the small ones packed together.
#pragma once

#include "communicator.h"
#include "registry.h"

namespace weft::runtime {

class Fusion {
public:
    Fusion(Communicator& comm, Registry& registry, std::size_t threshold)
        : comm_{comm}, registry_{registry}, threshold_{threshold}
    {}

    // Every rank gives the same tensors in the same order, and so packs them alike.
    Task execute(const std::vector<Entry*>& ready);

    std::uint64_t tensors() const { return tensors_; }
    std::uint64_t transfers() const { return transfers_; }

private:
    struct Batch {
        std::vector<Entry*> entries;
        std::size_t bytes = 0;
    };

    void plan(const std::vector<Entry*>& ready);
    std::size_t streams_wanted() const;
    Task run_stream(std::vector<std::byte>& room);
    static fi_weft_collective call_for(const Batch& batch, void* data,
                                       std::vector<std::size_t>& counts);

    Communicator& comm_;
    Registry& registry_;
    const std::size_t threshold_;

    std::vector<Batch> batches_;
    std::size_t next_batch_ = 0;
    // For each collective that can be in flight, the buffer in which it packs.
    std::array<std::vector<std::byte>, 4> buffers_;
    std::uint64_t tensors_ = 0;
    std::uint64_t transfers_ = 0;
};

} // namespace weft::runtime
