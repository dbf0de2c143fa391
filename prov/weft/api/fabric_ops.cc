#include "api/fabric_ops.h"

#include <strings.h>

#include "api/attributes.h"
#include "api/cq/completion_queue.h"
#include "api/cq/event_counter.h"
#include "api/cq/event_queue.h"
#include "api/domain_ops.h"
#include "api/ep/passive_endpoint.h"

namespace weft {
namespace {

int open_domain_with_flags(fid_fabric* fabric, fi_info* info, fid_domain** domain,
                           std::uint64_t flags, void* context)
{
    return flags == 0 ? open_domain(fabric, info, domain, context) : -FI_EBADFLAGS;
}

int try_wait_on(fid_t object)
{
    if (CompletionQueue::is_one(object))
        return CompletionQueue::of(object).try_wait();
    if (EventCounter::is_one(object))
        return EventCounter::of(object).try_wait();
    return EventQueue::is_one(object) ? EventQueue::of(object).try_wait() : -FI_EINVAL;
}

int try_wait(fid_fabric*, fid_t* objects, int count)
{
    if (count < 0 || (!objects && count > 0))
        return -FI_EINVAL;
    int result = 0;
    for (int i = 0; i < count && result == 0; ++i)
        result = try_wait_on(objects[i]);
    return result;
}

constinit fi_ops_fabric fabric_ops{.size = sizeof(fi_ops_fabric),
                                   .domain = entry<open_domain>,
                                   .passive_ep = entry<PassiveEndpoint::open>,
                                   .eq_open = entry<EventQueue::open>,
                                   .wait_open = not_implemented,
                                   .trywait = entry<try_wait>,
                                   .domain2 = entry<open_domain_with_flags>};

} // namespace

int open_fabric(fi_fabric_attr* attributes, fid_fabric** fabric, void* context)
{
    if (!fabric)
        return -FI_EINVAL;
    if (strcasecmp(attributes->name, attr::provider_name) != 0)
        return -FI_ENODATA;
    *fabric = new Fabric{fabric_ops, ConnectionRequest::reject_all_of, context};
    return 0;
}

} // namespace weft
