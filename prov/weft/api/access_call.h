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

    // The short paths: one small piece of each buffer, and one range. They give up, and return
    // false, on anything else.
    [[gnu::always_inline]] bool try_describe(const fi_msg_rma& msg, std::uint64_t flags,
                                             std::uint64_t direction)
    {
        if (msg.iov_count != 1 || msg.rma_iov_count != 1 || !msg.msg_iov || !msg.rma_iov)
            return false;
        const std::size_t size = msg.msg_iov->iov_len;
        if (size != msg.rma_iov->len || size > max_message_size || (flags & FI_REMOTE_CQ_DATA))
            return false;
        (direction == FI_READ ? request_.result : request_.source) = {{msg.msg_iov, 1}, size};
        return finish_one({msg.rma_iov->addr, size, msg.rma_iov->key}, flags | FI_RMA | direction,
                          msg.context);
    }

    [[gnu::always_inline]] bool try_describe(const fi_msg_atomic& msg, std::uint64_t flags,
                                             AtomicForm form, Cells compare, Cells result)
    {
        const auto datatype = load<unsigned>(&msg.datatype);
        const auto op = load<unsigned>(&msg.op);
        const AtomicOperation* atomic = find_atomic(datatype, op, form);
        if (!atomic || msg.rma_iov_count != 1 || !msg.rma_iov || msg.rma_iov->count != 1 ||
            (flags & FI_REMOTE_CQ_DATA))
            return false;
        const auto take = [&](Cells cells, BufferView& view, std::size_t slot) {
            if (cells.count != 1 || !cells.first || cells.first->count != 1 || !cells.first->addr)
                return false;
            pieces_[slot][0] = {cells.first->addr, atomic->size};
            view = {{pieces_[slot].data(), 1}, atomic->size};
            return true;
        };
        request_.datatype = static_cast<std::uint8_t>(datatype);
        request_.op = static_cast<std::uint8_t>(op);
        return (!atomic->modifies() || take({msg.msg_iov, msg.iov_count}, request_.source, 0)) &&
               (form != AtomicForm::compare || take(compare, request_.compare, 1)) &&
               (form == AtomicForm::base || take(result, request_.result, 2)) &&
               finish_one({msg.rma_iov->addr, atomic->size, msg.rma_iov->key},
                          flags | FI_ATOMIC | (form == AtomicForm::base ? FI_WRITE : FI_READ),
                          msg.context);
    }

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
    [[gnu::always_inline]] bool finish_one(const Range& range, std::uint64_t flags, void* context)
    {
        ranges_[0] = range;
        request_.ranges = {ranges_.data(), 1};
        request_.flags = flags;
        request_.context = context;
        return !(flags & FI_TRIGGER);
    }

    int finish(std::uint64_t flags, std::uint64_t data, void* context);

    AccessRequest request_;
    std::array<Range, range_limit> ranges_;
    std::array<std::array<iovec, iov_limit>, 3> pieces_;
};

} // namespace weft
