#include "api/domain_ops.h"

#include "api/av/address_vector.h"
#include "api/ep/connected_endpoint.h"
#include "api/ep/scalable_endpoint.h"
#include "api/memory_region.h"
#include "api/ops/collective_calls.h"
#include "api/ops/deferred_work.h"
#include "api/ops/rma.h"

namespace weft {
namespace {

int open_endpoint(fid_domain* domain, fi_info* info, fid_ep** endpoint, void* context)
{
    if (!info || !endpoint)
        return -FI_EINVAL;
    attr::require(*info, "an endpoint");
    if (attr::kind_of(*info).type == EndpointType::connected)
        *endpoint = open_connected_endpoint(Domain::of(domain), *info, context);
    else
        *endpoint = new OrdinaryEndpoint{Domain::of(domain), *info, context};
    return 0;
}

int open_endpoint_with_flags(fid_domain* domain, fi_info* info, fid_ep** endpoint,
                             std::uint64_t flags, void* context)
{
    return flags == 0 ? open_endpoint(domain, info, endpoint, context) : -FI_EBADFLAGS;
}

constinit fi_ops_domain domain_ops{.size = sizeof(fi_ops_domain),
                                   .av_open = entry<AddressVector::open>,
                                   .cq_open = entry<CompletionQueue::open>,
                                   .endpoint = entry<open_endpoint>,
                                   .scalable_ep = entry<ScalableEndpoint::open>,
                                   .cntr_open = entry<EventCounter::open>,
                                   .poll_open = not_implemented,
                                   .stx_ctx = entry<SharedTransmitContext::open>,
                                   .srx_ctx = entry<SharedReceiveContext::open>,
                                   .query_atomic = query_atomic,
                                   .query_collective = entry<query_collective>,
                                   .endpoint2 = entry<open_endpoint_with_flags>};

int control_domain(Domain& domain, int command, void* argument)
{
    switch (command) {
    case FI_QUEUE_WORK:
        return argument ? queue_work(domain, *static_cast<fi_deferred_work*>(argument))
                        : -FI_EINVAL;
    case FI_CANCEL_WORK:
        return domain.triggers().drop(argument) ? 0 : -FI_ENOENT;
    case FI_FLUSH_WORK:
        return flush_work(domain, argument);
    case FI_MAP_RAW_MR:
        return argument ? map_raw_key(*static_cast<struct fi_mr_map_raw*>(argument)) : -FI_EINVAL;
    case FI_UNMAP_KEY: // Mapping keeps nothing.
        return 0;
    default:
        return -FI_ENOSYS;
    }
}

} // namespace

int open_domain(fid_fabric* fabric, fi_info* info, fid_domain** domain, void* context)
{
    if (!info || !domain)
        return -FI_EINVAL;
    attr::require(*info, "a domain");
    *domain = new Domain{Fabric::of(fabric), *info, control_domain, context};
    (*domain)->ops = &domain_ops;
    (*domain)->mr = &registration_ops;
    return 0;
}

} // namespace weft
