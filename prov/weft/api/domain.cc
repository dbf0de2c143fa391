#include "api/domain.h"

#include "api/attributes.h"

namespace weft {
namespace {

const fi_domain_attr& attributes_in(const fi_info& info)
{
    static constexpr fi_domain_attr defaults{};
    return info.domain_attr ? *info.domain_attr : defaults;
}

// Another domain's key, or one that has been closed, is then almost sure to be refused.
std::uint64_t random_first_key()
{
    return load<std::uint64_t>(make_secret().data()) >> 1;
}

} // namespace

Domain::Domain(Fabric& fabric, const fi_info& info, Control on_control, void* context)
    : Object(FI_CLASS_DOMAIN, context),
      ProgressDomain(attributes_in(info).threading,
                     load<unsigned>(&attributes_in(info).data_progress) == FI_PROGRESS_AUTO),
      fabric_(fabric), on_control_(on_control), address_format_(AddressFormat::require(info)),
      auth_key_(attr::auth_key_in(info.domain_attr)), mr_mode_(attributes_in(info).mr_mode),
      directs_receives_(attr::granted_caps(info) & FI_DIRECTED_RECV),
      is_for_connections_(attr::kind_of(info).type == EndpointType::connected),
      next_key_(random_first_key())
{}

int Domain::bind(struct fid& other, std::uint64_t flags)
{
    if (flags & ~compat::reg_mr)
        return -FI_EBADFLAGS;
    if (const int error = EventQueue::bind_once(other, events_))
        return error;
    reports_registrations_ = flags != 0;
    return 0;
}

std::uint64_t Domain::choose_key(std::uint64_t requested)
{
    return mr_mode_ & (compat::mr_basic | FI_MR_PROV_KEY) ? next_key_++ : requested;
}

} // namespace weft
