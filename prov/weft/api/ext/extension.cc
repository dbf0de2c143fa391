// Hands out the two tables of <rdma/fi_ext_weft.h>, and has the queries of fi_weft_ops.
#include "api/cq/completion_queue.h"
#include "api/cq/event_queue.h"
#include "api/ep/endpoint.h"
#include "api/ext/layout_handle.h"
#include "api/ext/strided_calls.h"
#include "api/ext/survey.h"
#include "api/ops/collective_calls.h"
#include "base/os/topology.h"

#include <algorithm>

namespace weft {

namespace {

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
    if (peer.state == PeerState::unconnected && !peer.is_wanted && peer.error != 0)
        return -std::exchange(peer.error, 0);
    data_path.want(peer);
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

constinit const fi_weft_ops extension{.size = sizeof(fi_weft_ops),
                                      .layout_open = entry<LayoutHandle::open>,
                                      .send = fast_entry<send_strided>,
                                      .recv = fast_entry<receive_strided>,
                                      .write = fast_entry<access_strided<FI_WRITE>>,
                                      .read = fast_entry<access_strided<FI_READ>>,
                                      .collective = fast_entry<start_collective>,
                                      .counter_name = counter_name,
                                      .counter_read = entry<read_counter>,
                                      .peer_query = entry<query_peer>,
                                      .cq_readerr = fast_entry<CompletionQueue::read_error_details>,
                                      .eq_readerr = entry<EventQueue::read_error_details>};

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
