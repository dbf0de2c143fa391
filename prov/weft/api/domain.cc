#include "api/domain.h"

#include "api/deferred_work.h"
#include "api/endpoint.h"
#include "api/memory_region.h"
#include "api/one_sided.h"

namespace weft {
namespace {

int open_endpoint_with_flags(fid_domain* domain, fi_info* info, fid_ep** endpoint,
                             std::uint64_t flags, void* context)
{
    return flags == 0 ? Endpoint::open(domain, info, endpoint, context) : -FI_EBADFLAGS;
}

constinit fi_ops_domain domain_ops{.size = sizeof(fi_ops_domain),
                                   .av_open = entry<AddressVector::open>,
                                   .cq_open = entry<CompletionQueue::open>,
                                   .endpoint = entry<Endpoint::open>,
                                   .scalable_ep = not_offered,
                                   .cntr_open = entry<EventCounter::open>,
                                   .poll_open = not_offered,
                                   .stx_ctx = not_offered,
                                   .srx_ctx = not_offered,
                                   .query_atomic = query_atomic,
                                   .query_collective = not_offered,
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
      auth_key_(offer::auth_key_in(&attributes)), mr_mode_(attributes.mr_mode),
      next_key_(random_first_key())
{
    const fi_threading threading = attributes.threading;
    if (threading != FI_THREAD_COMPLETION) {
        lock_ = std::make_shared<ProgressLock>(threading == FI_THREAD_DOMAIN ? Callers::serialized
                                                                             : Callers::concurrent);
    }
    ops = &domain_ops;
    mr = MemoryRegion::registration_calls();
}

int Domain::open(fid_fabric* fabric, fi_info* info, fid_domain** domain, void* context)
{
    if (!info || !domain)
        return -FI_EINVAL;
    if (const auto unmet = offer::find_unmet(*info))
        throw Error(FI_EINVAL, "cannot open a domain with this ", *unmet);
    const auto format = AddressFormat::of(*info);
    if (!format)
        throw Error(FI_EINVAL, "cannot open a domain with addr_format ", info->addr_format);
    const fi_domain_attr defaults{};
    const fi_domain_attr& attributes = info->domain_attr ? *info->domain_attr : defaults;
    *domain = new Domain{Fabric::of(fabric), attributes, *format, context};
    return 0;
}

int Domain::bind(struct fid& other, std::uint64_t flags)
{
    if (!EventQueue::is_one(&other) || events_)
        return -FI_EINVAL;
    if (flags != 0)
        return -FI_EBADFLAGS;
    events_.emplace(EventQueue::of(&other));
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
    return mr_mode_ & (FI_MR_BASIC | FI_MR_PROV_KEY) ? next_key_++ : requested;
}

std::shared_ptr<ProgressLock> Domain::lock_for_new_queue() const
{
    return lock_ ? lock_ : std::make_shared<ProgressLock>(Callers::serialized);
}

} // namespace weft
