#include "api/ep/configure.h"

#include "api/attributes.h"
#include "base/error.h"
#include "base/log.h"
#include "base/parameters.h"
#include "link/link_set.h"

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

Name place_in(AddressFormat format, const void* address, std::size_t size)
{
    if (const auto place = address && size >= format.size() ? format.decode(address) : std::nullopt)
        return *place;
    throw Error(FI_EINVAL, "the local address is not one in the format of the fi_info");
}

} // namespace

EndpointConfig configure_endpoint(const fi_info& info, AddressFormat format,
                                  const std::string& domain_key, const Identity* inherited,
                                  bool listens)
{
    const Name place = info.src_addr && !inherited
                           ? place_in(format, info.src_addr, info.src_addrlen)
                           : Name{.host = {}};
    const EndpointType type = attr::kind_of(info).type;
    try {
        Settings settings = settings_for(info, domain_key);
        if (type != EndpointType::datagram)
            drop_unusable_links(settings);
        Identity identity =
            inherited ? *inherited : Identity{settings, place, format.family(), type, listens};
        auto counters =
            std::make_shared<PublishedCounters>(static_cast<std::uint64_t>(identity.id()));
        return {{std::move(settings), std::move(counters)}, format, std::move(identity)};
    } catch (const Error& error) {
        log::notice(error.what());
        throw;
    }
}

int rename_endpoint(EndpointConfig& config, const void* address, std::size_t size, bool listens)
{
    Identity& identity = config.identity;
    const Name place = place_in(config.format, address, size);
    const std::vector<IpAddress> own = identity.name().host.addresses();
    // It could not take its own port a second time.
    if (identity.is_open() && place.port == identity.name().port &&
        (place.host.is_empty() || std::ranges::count(own, place.host.first_address()) > 0))
        return 0;
    identity = Identity{config.settings, place, config.format.family(), identity.type(), listens};
    config.counters->set_endpoint_id(static_cast<std::uint64_t>(identity.id()));
    return 0;
}

} // namespace weft
