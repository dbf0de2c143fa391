#include "worker/endpoint_config.h"

#include "api/adapters.h"
#include "api/attributes.h"
#include "base/error.h"
#include "base/log.h"
#include "base/parameters.h"
#include "link/shm/link.h"

namespace weft {
namespace {

Settings settings_for(const fi_info& info, const std::string& domain_key)
{
    Settings settings = current_settings();
    for (const std::string& key : {domain_key, attr::auth_key_in(info.ep_attr)}) {
        if (!key.empty())
            settings.job_key = key;
    }
    if (info.tx_attr && info.tx_attr->tclass != FI_TC_UNSPEC)
        settings.dscp = attr::dscp_of(info.tx_attr->tclass);
    else if (info.domain_attr)
        settings.dscp = attr::dscp_of(info.domain_attr->tclass);
    return settings;
}

// As the only link it stays, so that each dial fails with the cause.
void drop_shm_if_unusable(Settings& settings)
{
    const std::optional<Error> obstacle = shm::Link::obstacle();
    if (!obstacle || !settings.allows(LinkKind::shm))
        return;
    const bool has_other_link = settings.links.size() > 1;
    log::notice(concat(obstacle->what(), has_other_link ? "; local peers use the network"
                                                        : "; no peer can be reached"));
    if (has_other_link)
        std::erase(settings.links, LinkKind::shm);
}

Name place_in(AddressFormat format, const void* address, std::size_t size)
{
    if (const auto place = address && size >= format.size() ? format.decode(address) : std::nullopt)
        return *place;
    throw Error(FI_EINVAL, "the local address is not one in the format of the fi_info");
}

} // namespace

EndpointConfig EndpointConfig::open(const fi_info& info, AddressFormat format,
                                    const std::string& domain_key, const Identity* inherited,
                                    bool takes_first_calls)
{
    const Name place = info.src_addr && !inherited
                           ? place_in(format, info.src_addr, info.src_addrlen)
                           : Name{.host = {}};
    const EndpointType type = attr::kind_of(info).type;
    try {
        Settings settings = settings_for(info, domain_key);
        std::vector<verbs::Adapter> adapters;
        if (type != EndpointType::datagram) {
            adapters = adapters_for(settings);
            drop_shm_if_unusable(settings);
        }
        Identity identity =
            inherited ? *inherited
                      : Identity{settings, place, format.family(), type, takes_first_calls};
        auto counters =
            std::make_shared<PublishedCounters>(static_cast<std::uint64_t>(identity.id()));
        return {std::move(settings), std::move(adapters), format, std::move(identity),
                std::move(counters)};
    } catch (const Error& error) {
        log::notice(error.what());
        throw;
    }
}

int EndpointConfig::rename(const void* address, std::size_t size, bool takes_first_calls)
{
    const Name place = place_in(format, address, size);
    const std::vector<IpAddress> own = identity.name().host.addresses();
    // It could not take its own port a second time.
    if (identity.is_open() && place.port == identity.name().port &&
        (place.host.counts == 0 ||
         std::find(own.begin(), own.end(), place.host.first_address()) != own.end()))
        return 0;
    identity = Identity{settings, place, format.family(), identity.type(), takes_first_calls};
    counters->set_endpoint_id(static_cast<std::uint64_t>(identity.id()));
    return 0;
}

} // namespace weft
