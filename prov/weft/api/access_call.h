// Checks the arguments of an RMA or atomic call, and makes the engine's request of them.
#pragma once

#include <rdma/fi_atomic.h>

#include "api/pieces.h"
#include "engine/accesses.h"

namespace weft {

// A buffer as an atomic call describes it, before any check.
struct Cells {
    const fi_ioc* first = nullptr;
    std::size_t count = 0;
};

// Null unless the calls of that form take this pair.
inline const AtomicOperation* find_atomic(unsigned datatype, unsigned op, AtomicForm form)
{
    const AtomicOperation* atomic = find_atomic(datatype, op);
    return atomic && atomic->has_form(form) ? atomic : nullptr;
}

// In each remote range, and not in all together, which is how Intel MPI reads the limit.
inline std::size_t most_cells(const AtomicOperation& atomic)
{
    return snapshot_max >> std::countr_zero(atomic.size);
}

class AccessCall {
public:
    AccessCall() = default;
    AccessCall(const AccessCall&) = delete;
    AccessCall& operator=(const AccessCall&) = delete;

    // Each returns 0 or a negative FI_E* value. `direction` is FI_READ or FI_WRITE.
    int describe(const fi_msg_rma& msg, std::uint64_t flags, std::uint64_t direction);
    int describe(const fi_msg_atomic& msg, std::uint64_t flags, AtomicForm form, Cells compare,
                 Cells result);

    // It points into this object, and into the arguments.
    const AccessRequest& request() const { return request_; }

    // An atomic that fetches both reads and writes, and either capability lets it.
    bool is_within(std::uint64_t caps) const
    {
        const bool fetches_atomically = (request_.flags & FI_ATOMIC) && (request_.flags & FI_READ);
        const std::uint64_t needed = request_.flags | (fetches_atomically ? FI_WRITE : 0);
        return (caps & needed & (FI_RMA | FI_ATOMIC)) && (caps & needed & (FI_READ | FI_WRITE));
    }

private:
    int finish(std::uint64_t flags, std::uint64_t data, void* context);

    AccessRequest request_;
    std::array<Range, range_limit> ranges_;
    std::array<std::array<iovec, iov_limit>, 3> pieces_;
};

} // namespace weft
