#include "api/ext/strided_calls.h"

#include "api/ep/endpoint.h"
#include "api/ext/layout_handle.h"
#include "api/ops/messages.h"
#include "api/ops/rma_call.h"

namespace weft {

namespace {

constexpr std::uint64_t strided_transmit_flags =
    (attr::call_flags | attr::ignored_flags) & ~FI_TRIGGER;
constexpr std::uint64_t strided_receive_flags = FI_COMPLETION | FI_CLAIM | attr::ignored_flags;

Endpoint& endpoint_for(fid_ep* handle, const void* argument, std::uint64_t bad_flags)
{
    Endpoint& endpoint = Endpoint::checked_cast(handle, "endpoint");
    if (!argument)
        throw Error(FI_EINVAL, "the description of the transfer is null");
    if (bad_flags != 0)
        throw Error(FI_EBADFLAGS, "a transfer through a layout cannot have the flags 0x",
                    hex(bad_flags));
    if (!endpoint.is_enabled())
        throw Error(FI_EOPBADSTATE, "the endpoint is not enabled");
    return endpoint;
}

// The application's side of a transfer. Its generic datatype goes with the wrapper.
class LocalBuffer {
public:
    LocalBuffer(void* start, std::size_t size) : iov_{start, size} {}
    LocalBuffer(void* start, const LayoutHandle& layout)
        : iov_{start, layout.size}, generic_(layout.at(start))
    {}

    BufferView view() const
    {
        return generic_ ? BufferView::of(*generic_, iov_.iov_len)
                        : BufferView{{&iov_, 1}, iov_.iov_len};
    }
    std::unique_ptr<GenericDatatype> take_generic() { return std::move(generic_); }

private:
    iovec iov_;
    std::unique_ptr<GenericDatatype> generic_;
};

template <class Request>
ssize_t submit_with(Endpoint& endpoint, Request& request, LocalBuffer& local,
                    std::unique_ptr<ContextWrapper> wrapper, auto start)
{
    if ((request.flags & FI_INJECT) && local.view().size > inject_size)
        return -FI_EMSGSIZE;
    if (!wrapper)
        wrapper = std::make_unique<ContextWrapper>(ContextWrapper{request.context, nullptr});
    wrapper->generic = local.take_generic();
    request.flags |= op_flag::wrapped;
    request.context = wrapper.get();
    return endpoint.run_with(std::move(wrapper), start);
}

std::uint64_t message_kind(std::uint64_t flags)
{
    return flags & FI_TAGGED ? FI_TAGGED : FI_MSG;
}

} // namespace

ssize_t send_strided(fid_ep* handle, const fi_weft_msg* msg, std::uint64_t flags)
{
    Endpoint& endpoint = endpoint_for(handle, msg, flags & ~strided_transmit_flags);
    if (!(endpoint.caps() & FI_SEND))
        return -FI_EOPNOTSUPP;
    LocalBuffer local{msg->buf, LayoutHandle::for_use(msg->layout, false)};
    SendRequest request{local.view(), flags & FI_TAGGED ? msg->tag : 0,
                        flags & FI_REMOTE_CQ_DATA ? msg->data : 0,
                        message_kind(flags) | (flags & attr::call_flags) |
                            endpoint.transmit().forced_flags | endpoint.transmit().message_flags,
                        msg->context};
    return submit_with(endpoint, request, local, nullptr,
                       [&] { return post_send(endpoint, msg->addr, request); });
}

ssize_t receive_strided(fid_ep* handle, const fi_weft_msg* msg, std::uint64_t flags)
{
    Endpoint& endpoint = endpoint_for(handle, msg, flags & ~strided_receive_flags);
    if (!(endpoint.caps() & FI_RECV))
        return -FI_EOPNOTSUPP;
    LocalBuffer local{msg->buf, LayoutHandle::for_use(msg->layout, true)};
    ReceiveRequest request{local.view(),
                           flags & FI_TAGGED ? Pattern{msg->tag, msg->ignore, nullptr} : Pattern{},
                           message_kind(flags) | (flags & (FI_COMPLETION | FI_CLAIM)) |
                               endpoint.receive().forced_flags | endpoint.receive().message_flags,
                           msg->context};
    const fi_addr_t from = endpoint.wanted_source(flags & FI_CLAIM ? FI_ADDR_UNSPEC : msg->addr);
    return submit_with(endpoint, request, local, nullptr,
                       [&] { return post_receive(endpoint, from, request); });
}

template <std::uint64_t direction>
ssize_t access_strided(fid_ep* handle, const fi_weft_rma* rma, std::uint64_t flags)
{
    Endpoint& endpoint = endpoint_for(handle, rma, flags & ~(strided_transmit_flags & ~FI_TAGGED));
    const bool is_read = direction == FI_READ;
    const LayoutHandle* remote = rma->remote_layout || !rma->layout
                                     ? &LayoutHandle::for_use(rma->remote_layout, !is_read)
                                     : nullptr;
    LocalBuffer local = rma->layout
                            ? LocalBuffer{rma->buf, LayoutHandle::for_use(rma->layout, is_read)}
                            : LocalBuffer{rma->buf, remote->size};
    const std::size_t size = local.view().size;
    if (remote && remote->size != size)
        throw Error(FI_EINVAL, "the local layout has ", size, " bytes, and the remote one ",
                    remote->size);

    const std::shared_ptr<const Layout> scattered =
        remote && !remote->layout()->is_contiguous() ? remote->layout() : nullptr;
    const Range range =
        scattered ? Range{lowest_address(*scattered, rma->remote_addr), scattered->span(), rma->key}
                  : Range{rma->remote_addr, size, rma->key};
    flags &= attr::call_flags & ~(is_read ? FI_REMOTE_CQ_DATA | FI_INJECT : 0);
    RmaRequest request{.source = is_read ? BufferView{} : local.view(),
                       .result = is_read ? local.view() : BufferView{},
                       .ranges = {&range, 1},
                       .data = flags & FI_REMOTE_CQ_DATA ? rma->data : 0,
                       .flags = flags | FI_RMA | direction | endpoint.transmit().forced_flags |
                                endpoint.access_flags(),
                       .context = rma->context,
                       .remote_layout = scattered.get()};
    if (!is_within_caps(request, endpoint.caps()))
        return -FI_EOPNOTSUPP;

    auto wrapper = request.flags & op_flag::wrapped
                       ? endpoint.principal().wrapper_for(request)
                       : std::make_unique<ContextWrapper>(ContextWrapper{rma->context, nullptr});
    wrapper->remote_layout = scattered;
    return submit_with(endpoint, request, local, std::move(wrapper),
                       [&] { return endpoint.access(rma->addr, request); });
}

template ssize_t access_strided<FI_READ>(fid_ep*, const fi_weft_rma*, std::uint64_t);
template ssize_t access_strided<FI_WRITE>(fid_ep*, const fi_weft_rma*, std::uint64_t);

} // namespace weft
