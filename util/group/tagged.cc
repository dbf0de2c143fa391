#include "tagged.h"

#include <rdma/fi_tagged.h>

namespace weft::runtime {

namespace {

// The message lacks its buffer and its context.
void post_message(ProgressEngine& progress, FabricOp& op, const Memory& memory, fi_weft_msg message,
                  std::uint64_t flags, bool is_send)
{
    message.buf = const_cast<void*>(memory.start);
    message.layout = memory.layout;
    const auto call = [message, is_send, size = memory.size,
                       flags = flags | FI_COMPLETION](Endpoint& endpoint, void* context) mutable {
        message.context = context;
        const auto through_layout = is_send ? endpoint.weft().send : endpoint.weft().recv;
        if (message.layout)
            return through_layout(endpoint.handle(), &message, flags | FI_TAGGED);
        if (endpoint.has_device_memory() && size > 0) { // That way needs no descriptor.
            fid_weft_layout* opened = nullptr;
            if (const ssize_t error = endpoint.weft().layout_open(size, nullptr, 0, &opened))
                return error;
            const Handle<fid_weft_layout> whole{opened};
            fi_weft_msg contiguous = message;
            contiguous.layout = opened;
            return through_layout(endpoint.handle(), &contiguous, flags | FI_TAGGED);
        }
        const iovec piece{message.buf, size};
        const fi_msg_tagged plain{&piece,      nullptr,        1,       message.addr,
                                  message.tag, message.ignore, context, message.data};
        return (is_send ? fi_tsendmsg : fi_trecvmsg)(endpoint.handle(), &plain, flags);
    };
    progress.post(op, is_send ? message.addr : ProgressEngine::receives, call);
}

} // namespace

void post_send(ProgressEngine& progress, FabricOp& op, const Memory& memory, fi_addr_t to,
               std::uint64_t tag, std::uint64_t data, std::uint64_t flags)
{
    post_message(progress, op, memory, {nullptr, nullptr, to, tag, 0, data, nullptr},
                 flags | FI_REMOTE_CQ_DATA, true);
}

void post_receive(ProgressEngine& progress, FabricOp& op, const Memory& memory, fi_addr_t from,
                  std::uint64_t tag, std::uint64_t ignore)
{
    post_message(progress, op, memory, {nullptr, nullptr, from, tag, ignore, 0, nullptr}, 0, false);
}

} // namespace weft::runtime
