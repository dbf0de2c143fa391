#include "api/domain.h"

#include "api/endpoint.h"
#include "api/offer.h"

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
                                   .cntr_open = not_offered,
                                   .poll_open = not_offered,
                                   .stx_ctx = not_offered,
                                   .srx_ctx = not_offered,
                                   .query_atomic = not_offered,
                                   .query_collective = not_offered,
                                   .endpoint2 = entry<open_endpoint_with_flags>};

constinit fi_ops_mr region_ops{
    .size = sizeof(fi_ops_mr), .reg = not_offered, .regv = not_offered, .regattr = not_offered};

} // namespace

Domain::Domain(Fabric& fabric, fi_threading threading, AddressFormat address_format, void* context)
    : Object(FI_CLASS_DOMAIN, context), fabric_(fabric), address_format_(address_format)
{
    if (threading != FI_THREAD_COMPLETION) {
        lock_ = std::make_shared<ProgressLock>(threading == FI_THREAD_DOMAIN ? Callers::serialized
                                                                             : Callers::concurrent);
    }
    ops = &domain_ops;
    mr = &region_ops;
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
    const fi_threading threading =
        info->domain_attr ? info->domain_attr->threading : FI_THREAD_SAFE;
    *domain = new Domain{Fabric::of(fabric), threading, *format, context};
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

std::shared_ptr<ProgressLock> Domain::lock_for_new_queue() const
{
    return lock_ ? lock_ : std::make_shared<ProgressLock>(Callers::serialized);
}

} // namespace weft
