#include "api/ops/rma_call.h"

#include "base/error.h"

namespace weft {
namespace {

[[noreturn]] void throw_length_mismatch(std::string_view buffer, std::uint64_t local,
                                        std::uint64_t remote)
{
    throw Error(FI_EINVAL, "the ", buffer, " has ", local, " bytes, and the remote ranges have ",
                remote);
}

// For `size` bytes of the atomic's elements, which is within its limit.
BufferView measure(std::string_view buffer, IocList list, const AtomicOperation& atomic,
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

} // namespace

int RmaCall::describe(const fi_msg_rma& msg, std::uint64_t flags, std::uint64_t direction)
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
    return finish(flags | FI_RMA | direction, msg.data, msg.context);
}

int RmaCall::describe(const fi_msg_atomic& msg, std::uint64_t flags, AtomicForm form,
                      IocList compare, IocList result)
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
    return finish(flags | FI_ATOMIC | (form == AtomicForm::base ? FI_WRITE : FI_READ), msg.data,
                  msg.context);
}

int RmaCall::finish(std::uint64_t flags, std::uint64_t data, void* context)
{
    request_.flags = flags;
    request_.data = flags & FI_REMOTE_CQ_DATA ? data : 0;
    request_.context = context;
    return (flags & FI_INJECT) && request_.source.size > inject_size ? -FI_EMSGSIZE : 0;
}

} // namespace weft
