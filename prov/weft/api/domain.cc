#include "api/domain.h"

#include "api/ep/connected_endpoint.h"
#include "api/ep/scalable_endpoint.h"
#include "api/memory_region.h"
#include "api/ops/collective_calls.h"
#include "api/ops/deferred_work.h"
#include "api/ops/rma.h"
#include "base/fi_compat.h"

namespace weft {
namespace {

int open_endpoint(fid_domain* domain, fi_info* info, fid_ep** endpoint, void* context)
{
    if (!info || !endpoint)
        return -FI_EINVAL;
    attr::require(*info, "an endpoint");
    if (attr::kind_of(*info).type == EndpointType::connected)
        *endpoint = ConnectedEndpoint::open(Domain::of(domain), *info, context);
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

// Another domain's key, or one that has been closed, is then almost sure to be refused.
std::uint64_t random_first_key()
{
    return load<std::uint64_t>(make_secret().data()) >> 1;
}

} // namespace

Domain::Domain(Fabric& fabric, const fi_domain_attr& attributes, AddressFormat address_format,
               void* context)
    : Object(FI_CLASS_DOMAIN, context), fabric_(fabric), address_format_(address_format),
      auth_key_(attr::auth_key_in(&attributes)), mr_mode_(attributes.mr_mode),
      has_automatic_progress_(load<unsigned>(&attributes.data_progress) == FI_PROGRESS_AUTO),
      threading_(attributes.threading), next_key_(random_first_key())
{
    if (threading_ == FI_THREAD_DOMAIN)
        lock_ = std::make_shared<ProgressLock>(Callers::serialized);
    ops = &domain_ops;
    mr = MemoryRegion::registration_calls();
}

int Domain::open(fid_fabric* fabric, fi_info* info, fid_domain** domain, void* context)
{
    if (!info || !domain)
        return -FI_EINVAL;
    attr::require(*info, "a domain");
    const fi_domain_attr defaults{};
    const fi_domain_attr& attributes = info->domain_attr ? *info->domain_attr : defaults;
    auto* made = new Domain{Fabric::of(fabric), attributes, AddressFormat::require(*info), context};
    made->directs_receives_ = attr::granted_caps(*info) & FI_DIRECTED_RECV;
    made->is_for_connections_ = attr::kind_of(*info).type == EndpointType::connected;
    *domain = made;
    return 0;
}

int Domain::bind(struct fid& other, std::uint64_t flags)
{
    if (flags & ~compat::reg_mr)
        return -FI_EBADFLAGS;
    if (const int error = EventQueue::bind_once(other, events_))
        return error;
    reports_registrations_ = flags != 0;
    return 0;
}

int Domain::control(int command, void* argument)
{
    switch (command) {
    case FI_QUEUE_WORK:
        return argument ? queue_work(*this, *static_cast<fi_deferred_work*>(argument)) : -FI_EINVAL;
    case FI_CANCEL_WORK:
        return triggers_.drop(argument) ? 0 : -FI_ENOENT;
    case FI_FLUSH_WORK:
        return flush_work(*this, argument);
    case FI_MAP_RAW_MR:
        return argument ? MemoryRegion::map_raw_key(*static_cast<struct fi_mr_map_raw*>(argument))
                        : -FI_EINVAL;
    case FI_UNMAP_KEY: // Mapping keeps nothing.
        return 0;
    default:
        return -FI_ENOSYS;
    }
}

std::uint64_t Domain::choose_key(std::uint64_t requested)
{
    return mr_mode_ & (compat::mr_basic | FI_MR_PROV_KEY) ? next_key_++ : requested;
}

std::shared_ptr<ProgressLock> Domain::lock_for_new_queue() const
{
    return threading_ == FI_THREAD_COMPLETION ? std::make_shared<ProgressLock>(Callers::serialized)
                                              : lock_for_any_thread();
}

std::shared_ptr<ProgressLock> Domain::lock_for_any_thread() const
{
    return lock_ ? lock_ : std::make_shared<ProgressLock>(Callers::concurrent);
}

} // namespace weft
