// Hands out the two tables of <rdma/fi_ext_weft.h>, and has the calls of fi_weft_ops.

#include <algorithm>

#include "api/cq/completion_queue.h"
#include "api/cq/event_queue.h"
#include "api/ep/endpoint.h"
#include "api/ext/layout_handle.h"
#include "api/ext/survey.h"
#include "api/ops/collective_calls.h"
#include "api/ops/device_buffers.h"
#include "api/ops/messages.h"
#include "api/ops/rma.h"
#include "api/ops/rma_call.h"
#include "base/os/topology.h"

namespace weft {
namespace {

// ---- Transfers through layouts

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

// The application's side of a transfer.
struct LocalBuffer {
    LocalBuffer(const Endpoint& endpoint, void* start, std::size_t size)
        : piece{start, size}, generic(device::buffer_at(endpoint.domain().devices(), start, size))
    {}
    LocalBuffer(const Endpoint& endpoint, void* start, const LayoutHandle& layout)
        : piece{start, layout.size}, generic(layout.at(start, endpoint.domain().devices()))
    {}

    // It holds only until the generic datatype is adopted, if there is one.
    BufferView view() const { return {{&piece, 1}, piece.iov_len}; }

    iovec piece;
    std::unique_ptr<GenericDatatype> generic;
};

std::uint64_t message_kind(std::uint64_t flags)
{
    return flags & FI_TAGGED ? FI_TAGGED : FI_MSG;
}

ssize_t send_strided(fid_ep* handle, const fi_weft_msg* msg, std::uint64_t flags)
{
    Endpoint& endpoint = endpoint_for(handle, msg, flags & ~strided_transmit_flags);
    if (!(endpoint.caps() & FI_SEND))
        return -FI_EOPNOTSUPP;
    LocalBuffer local{endpoint, msg->buf, LayoutHandle::for_use(msg->layout, false)};
    SendRequest request{local.view(), flags & FI_TAGGED ? msg->tag : 0,
                        flags & FI_REMOTE_CQ_DATA ? msg->data : 0,
                        message_kind(flags) | (flags & attr::call_flags) |
                            endpoint.transmit().forced_flags | endpoint.transmit().message_flags,
                        msg->context};
    if ((flags & FI_INJECT) && request.payload.size > inject_size)
        return -FI_EMSGSIZE;
    Wrapping wrapping{request};
    wrapping.adopt(request.payload, std::move(local.generic));
    return submit_send(endpoint, msg->addr, request, wrapping);
}

ssize_t receive_strided(fid_ep* handle, const fi_weft_msg* msg, std::uint64_t flags)
{
    Endpoint& endpoint = endpoint_for(handle, msg, flags & ~strided_receive_flags);
    if (!(endpoint.caps() & FI_RECV))
        return -FI_EOPNOTSUPP;
    LocalBuffer local{endpoint, msg->buf, LayoutHandle::for_use(msg->layout, true)};
    ReceiveRequest request{local.view(),
                           flags & FI_TAGGED ? Pattern{msg->tag, msg->ignore, nullptr} : Pattern{},
                           message_kind(flags) | (flags & (FI_COMPLETION | FI_CLAIM)) |
                               endpoint.receive().forced_flags | endpoint.receive().message_flags,
                           msg->context};
    const fi_addr_t from = endpoint.wanted_source(flags & FI_CLAIM ? FI_ADDR_UNSPEC : msg->addr);
    Wrapping wrapping{request};
    wrapping.adopt(request.buffer, std::move(local.generic));
    return submit_receive(endpoint, from, request, wrapping);
}

template <std::uint64_t direction> // FI_READ or FI_WRITE
ssize_t rma_strided(fid_ep* handle, const fi_weft_rma* rma, std::uint64_t flags)
{
    Endpoint& endpoint = endpoint_for(handle, rma, flags & ~(strided_transmit_flags & ~FI_TAGGED));
    const bool is_read = direction == FI_READ;
    const LayoutHandle* remote = rma->remote_layout || !rma->layout
                                     ? &LayoutHandle::for_use(rma->remote_layout, !is_read)
                                     : nullptr;
    LocalBuffer local =
        rma->layout ? LocalBuffer{endpoint, rma->buf, LayoutHandle::for_use(rma->layout, is_read)}
                    : LocalBuffer{endpoint, rma->buf, remote->size};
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
                                endpoint.rma_flags(),
                       .context = rma->context,
                       .remote_layout = scattered.get()};
    if (!is_within_caps(request, endpoint.caps()))
        return -FI_EOPNOTSUPP;
    if ((flags & FI_INJECT) && size > inject_size)
        return -FI_EMSGSIZE;

    Wrapping wrapping{request};
    if (request.flags & op_flag::wrapped)
        wrapping.start_with(endpoint.principal().wrapper_for(request));
    wrapping.wrapper().remote_layout = scattered;
    wrapping.adopt(is_read ? request.result : request.source, std::move(local.generic));
    return submit_rma(endpoint, rma->addr, request, wrapping);
}

// ---- Queries

static_assert(FI_WEFT_LINK_SELF == index_of(LinkId::self) &&
              FI_WEFT_LINK_UDP == index_of(LinkId::udp));

const char* counter_name(std::size_t index)
{
    return index < counter_names.size() ? counter_names[index].data() : nullptr;
}

// Throws unless the handle is an endpoint with a worker behind it.
const Endpoint& enabled_endpoint(fid_ep* handle)
{
    const Endpoint& endpoint = Endpoint::checked_cast(handle, "endpoint");
    if (!endpoint.is_enabled())
        throw Error(FI_EOPBADSTATE, "the endpoint is not enabled");
    if (endpoint.shared_receives())
        throw Error(FI_EOPNOTSUPP, "a shared receive context has no links of its own");
    return endpoint;
}

int read_counter(fid_ep* handle, const char* name, fi_weft_link link, std::uint64_t* value)
{
    const Endpoint& endpoint = enabled_endpoint(handle);
    const auto wanted = load<unsigned>(&link);
    if (!name || !value || (wanted >= link_names.size() && wanted != FI_WEFT_LINK_ALL))
        return -FI_EINVAL;
    const auto* found = std::ranges::find(counter_names, name);
    if (found == counter_names.end())
        throw Error(FI_ENOENT, "there is no counter '", printable(name), "'");

    const ProgressLock::Guest guest{endpoint.lock()};
    *value = 0;
    for (unsigned one = 0; one < link_names.size(); ++one) {
        if (wanted == one || wanted == FI_WEFT_LINK_ALL)
            *value += endpoint.data_path().config().counters->total(
                static_cast<LinkId>(one), static_cast<Counter>(found - counter_names.begin()));
    }
    return 0;
}

fi_weft_distance distance_for(Proximity proximity)
{
    if (proximity == Proximity::same_cache)
        return FI_WEFT_SAME_CACHE;
    return proximity == Proximity::same_numa_node ? FI_WEFT_SAME_NUMA_NODE : FI_WEFT_SAME_HOST;
}

// Needs the lock. Returns 0 if the peer is connected.
int connect_to(DataPath& data_path, PeerConnection& peer)
{
    if (peer.has_ended())
        return -peer.error;
    if (peer.is_self || peer.state == PeerState::open)
        return 0;
    // One attempt's failure is told once.
    if (peer.state == PeerState::unconnected && !peer.is_connecting && peer.error != 0)
        return -std::exchange(peer.error, 0);
    data_path.request_connection(peer);
    return -FI_EAGAIN;
}

int query_peer(fid_ep* handle, fi_addr_t address, fi_weft_peer* peer)
{
    const Endpoint& endpoint = enabled_endpoint(handle);
    if (!peer)
        return -FI_EINVAL;
    if (endpoint.data_path().has_datagrams())
        throw Error(FI_EOPNOTSUPP, "a datagram endpoint knows nothing of its peers");

    pid_t process = 0;
    {
        const ProgressLock::Guest guest{endpoint.lock()};
        PeerConnection* found = nullptr;
        if (const int error = endpoint.find_target(address, found))
            return error;
        if (const int error = connect_to(endpoint.data_path(), *found))
            return error;
        // Only the endpoint itself may have no connection yet.
        const Connection* connection = found->connection.get();
        peer->link = static_cast<fi_weft_link>(connection ? connection->link().id() : LinkId::self);
        peer->distance = found->is_self           ? FI_WEFT_SAME_ENDPOINT
                         : connection->is_local() ? FI_WEFT_SAME_HOST
                                                  : FI_WEFT_REMOTE;
        process = connection ? connection->peer_process() : 0;
    }
    if (process != 0)
        peer->distance = distance_for(proximity_of(process));
    return 0;
}

int label_peer(fid_ep* handle, fi_addr_t address, int rank, const char* host)
{
    const Endpoint& endpoint = enabled_endpoint(handle);
    const ProgressLock::Guest guest{endpoint.lock()};
    PeerConnection* found = nullptr;
    if (const int error = endpoint.find_target(address, found))
        return error;
    PeerTable::set_label(*found->head, rank, host);
    return 0;
}

constinit const fi_weft_ops extension{.size = sizeof(fi_weft_ops),
                                      .layout_open = entry<LayoutHandle::open>,
                                      .send = fast_entry<send_strided>,
                                      .recv = fast_entry<receive_strided>,
                                      .write = fast_entry<rma_strided<FI_WRITE>>,
                                      .read = fast_entry<rma_strided<FI_READ>>,
                                      .collective = fast_entry<start_collective>,
                                      .counter_name = counter_name,
                                      .counter_read = entry<read_counter>,
                                      .peer_query = entry<query_peer>,
                                      .cq_readerr = fast_entry<CompletionQueue::read_error_details>,
                                      .eq_readerr = entry<EventQueue::read_error_details>,
                                      .peer_label = entry<label_peer>};

} // namespace

int open_extension(fid_t, const char* name, std::uint64_t flags, void** ops, void*)
{
    const std::string_view wanted = name ? name : "";
    if (wanted != FI_WEFT_OPS_1 && wanted != FI_WEFT_SURVEY_1)
        return -FI_ENOSYS;
    if (!ops)
        return -FI_EINVAL;
    if (flags != 0)
        return -FI_EBADFLAGS;
    *ops = const_cast<void*>(wanted == FI_WEFT_OPS_1 ? static_cast<const void*>(&extension)
                                                     : &survey_ops);
    return 0;
}

} // namespace weft
