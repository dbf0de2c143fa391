// Checks the arguments of an RMA or atomic call, and makes the engine's request of them.
#pragma once

#include <rdma/fi_atomic.h>

#include "api/ops/iov_list.h"
#include "base/error.h"
#include "engine/rma/operations.h"

namespace weft {

// A buffer as an atomic call describes it, before any check.
struct IocList {
    const fi_ioc* first = nullptr;
    std::size_t count = 0;
    void* const* descriptors = nullptr;

    bool is_single() const { return count == 1 && first && first->count == 1 && first->addr; }
};

// For the buffers of an RmaRequest.
struct RmaDescriptors {
    void* const* source;
    void* const* compare;
    void* const* result;
};

// Null unless the calls of that form take this pair.
inline const AtomicOperation* find_atomic(unsigned datatype, unsigned op, AtomicForm form)
{
    const AtomicOperation* atomic = find_atomic(datatype, op);
    return atomic && atomic->has_form(form) ? atomic : nullptr;
}

// In each remote range. fi_atomic(3) leaves open whether it means that, or all of them together.
inline std::size_t max_atomic_count(const AtomicOperation& atomic)
{
    return snapshot_max >> std::countr_zero(atomic.size);
}

// An atomic that fetches both reads and writes, and either capability lets it.
inline bool is_within_caps(const RmaRequest& request, std::uint64_t caps)
{
    const bool fetches_atomically = (request.flags & FI_ATOMIC) && (request.flags & FI_READ);
    const std::uint64_t needed = request.flags | (fetches_atomically ? FI_WRITE : 0);
    return (caps & needed & (FI_RMA | FI_ATOMIC)) && (caps & needed & (FI_READ | FI_WRITE));
}

class RmaCall : NonMovable {
public:
    // Each returns 0 or a negative FI_E* value. `direction` is FI_READ or FI_WRITE.
    int describe(const fi_msg_rma& msg, std::uint64_t flags, std::uint64_t direction)
    {
        BufferView& local = direction == FI_READ ? request_.result : request_.source;
        if (const int error = IovList{msg.msg_iov, msg.iov_count}.measure(local))
            return error;
        if (msg.rma_iov_count == 0 || msg.rma_iov_count > range_limit || !msg.rma_iov)
            return -FI_EINVAL;
        std::uint64_t size = 0;
        for (std::size_t i = 0; i < msg.rma_iov_count; ++i) {
            const fi_rma_iov& remote = msg.rma_iov[i];
            if (remote.len > max_message_size - size)
                return -FI_EMSGSIZE;
            ranges_[i] = {remote.addr, remote.len, remote.key};
            size += remote.len;
        }
        if (size != local.size)
            throw_length_mismatch("local buffer", local.size, size);
        request_.ranges = {ranges_.data(), msg.rma_iov_count};
        if (direction == FI_READ)
            flags &= ~FI_REMOTE_CQ_DATA;
        descriptors_ = {msg.desc, nullptr, msg.desc}; // The other buffer is empty.
        flags |= descriptor_flag(msg.desc, msg.iov_count);
        return finish(flags | FI_RMA | direction, msg.data, msg.context);
    }

    int describe(const fi_msg_atomic& msg, std::uint64_t flags, AtomicForm form, IocList compare,
                 IocList result)
    {
        const auto datatype = load<unsigned>(&msg.datatype);
        const auto op = load<unsigned>(&msg.op);
        const AtomicOperation* atomic = find_atomic(datatype, op, form);
        if (!atomic)
            return -FI_EOPNOTSUPP;
        if (msg.rma_iov_count > range_limit || !msg.rma_iov)
            return -FI_EINVAL;
        std::size_t count = 0;
        for (std::size_t i = 0; i < msg.rma_iov_count; ++i) {
            const fi_rma_ioc& remote = msg.rma_iov[i];
            if (remote.count > max_atomic_count(*atomic))
                return -FI_EMSGSIZE;
            ranges_[i] = {remote.addr, remote.count * atomic->size, remote.key};
            count += remote.count;
        }
        if (count == 0)
            return -FI_EINVAL;
        request_.ranges = {ranges_.data(), msg.rma_iov_count};
        request_.datatype = static_cast<std::uint8_t>(datatype);
        request_.op = static_cast<std::uint8_t>(op);

        const std::size_t size = count * atomic->size;
        if (atomic->modifies()) {
            request_.source =
                measure("operand buffer", {msg.msg_iov, msg.iov_count}, *atomic, size, iovs_[0]);
        }
        if (form == AtomicForm::compare)
            request_.compare = measure("compare buffer", compare, *atomic, size, iovs_[1]);
        if (form != AtomicForm::base)
            request_.result = measure("result buffer", result, *atomic, size, iovs_[2]);
        descriptors_ = {msg.desc, compare.descriptors, result.descriptors};
        return finish(flags | FI_ATOMIC | (form == AtomicForm::base ? FI_WRITE : FI_READ), msg.data,
                      msg.context);
    }

    // It points into this object, and into the arguments.
    RmaRequest& request() { return request_; }
    const RmaDescriptors& descriptors() const { return descriptors_; }

private:
    [[noreturn]] static void throw_length_mismatch(std::string_view buffer, std::uint64_t local,
                                                   std::uint64_t remote)
    {
        throw Error(FI_EINVAL, "the ", buffer, " has ", local,
                    " bytes, and the remote ranges have ", remote);
    }

    // For `size` bytes of the atomic's elements, which is within its limit.
    static BufferView measure(std::string_view buffer, IocList list, const AtomicOperation& atomic,
                              std::size_t size, std::array<iovec, iov_limit>& pieces)
    {
        if (list.count > iov_limit || (list.count > 0 && !list.first))
            throw Error(FI_EINVAL, "the ", buffer, " is no list of up to ", iov_limit, " pieces");
        BufferView view{{pieces.data(), list.count}, 0};
        for (std::size_t i = 0; i < list.count; ++i) {
            const fi_ioc& piece = list.first[i];
            if (piece.count > size || (piece.count > 0 && !piece.addr))
                throw Error(FI_EINVAL, "the ", buffer, " has a piece that is null or too long");
            pieces[i] = {piece.addr, piece.count * atomic.size};
            view.size += pieces[i].iov_len;
        }
        if (view.size != size)
            throw_length_mismatch(buffer, view.size, size);
        return view;
    }

    int finish(std::uint64_t flags, std::uint64_t data, void* context)
    {
        request_.flags = flags;
        request_.data = flags & FI_REMOTE_CQ_DATA ? data : 0;
        request_.context = context;
        return (flags & FI_INJECT) && request_.source.size > inject_size ? -FI_EMSGSIZE : 0;
    }

    RmaRequest request_;
    RmaDescriptors descriptors_;
    std::array<Range, range_limit> ranges_;
    std::array<std::array<iovec, iov_limit>, 3> iovs_;
};

// The short paths of RmaCall::describe(), for one iovec in each buffer and one range. They
// return what `start` returns for the request, or false for any other arguments.
[[gnu::always_inline]] inline bool try_describe(auto start, const fi_msg_rma& msg,
                                                std::uint64_t flags, std::uint64_t direction)
{
    if (msg.iov_count != 1 || msg.rma_iov_count != 1 || !msg.msg_iov || !msg.rma_iov)
        return false;
    const iovec piece = *msg.msg_iov;
    const Range range{msg.rma_iov->addr, msg.rma_iov->len, msg.rma_iov->key};
    const BufferView local{{&piece, 1}, range.size};
    return piece.iov_len == range.size && range.size <= max_message_size &&
           start(RmaRequest{.source = direction == FI_WRITE ? local : BufferView{},
                            .result = direction == FI_READ ? local : BufferView{},
                            .ranges = {&range, 1},
                            .flags = (flags & ~rma_kinds) | FI_RMA | direction,
                            .context = msg.context});
}

[[gnu::always_inline]] inline bool try_describe(auto start, const fi_msg_atomic& msg,
                                                std::uint64_t flags, AtomicForm form,
                                                IocList compare, IocList result)
{
    const auto datatype = load<unsigned>(&msg.datatype);
    const auto op = load<unsigned>(&msg.op);
    const AtomicOperation* atomic = find_atomic(datatype, op, form);
    const IocList operands{msg.msg_iov, msg.iov_count};
    const bool compares = form == AtomicForm::compare;
    const bool fetches = form != AtomicForm::base;
    if (!atomic || msg.rma_iov_count != 1 || !msg.rma_iov || msg.rma_iov->count != 1 ||
        (atomic->modifies() && !operands.is_single()) || (compares && !compare.is_single()) ||
        (fetches && !result.is_single()))
        return false;

    const std::size_t size = atomic->size;
    const iovec operand = atomic->modifies() ? iovec{operands.first->addr, size} : iovec{};
    const iovec compared{compares ? compare.first->addr : nullptr, size};
    const iovec fetched{fetches ? result.first->addr : nullptr, size};
    const Range range{msg.rma_iov->addr, size, msg.rma_iov->key};
    return start(
        RmaRequest{.source = {{&operand, 1}, operand.iov_len},
                   .compare = compares ? BufferView{{&compared, 1}, size} : BufferView{},
                   .result = fetches ? BufferView{{&fetched, 1}, size} : BufferView{},
                   .ranges = {&range, 1},
                   .flags = (flags & ~rma_kinds) | FI_ATOMIC | (fetches ? FI_READ : FI_WRITE),
                   .context = msg.context,
                   .datatype = static_cast<std::uint8_t>(datatype),
                   .op = static_cast<std::uint8_t>(op)});
}

} // namespace weft
