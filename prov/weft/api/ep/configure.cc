#include "api/ep/configure.h"

#include <rdma/fi_endpoint.h>

#include "base/error.h"
#include "base/fi_compat.h"
#include "base/log.h"
#include "base/parameters.h"
#include "link/link_set.h"
#include "mem/device/discovery.h"
#include "wire/frame.h"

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
    settings.has_device_p2p = !device::is_p2p_disabled();
    return settings;
}

Name place_in(AddressFormat format, const void* address, std::size_t size)
{
    if (const auto place = address && size >= format.size() ? format.decode(address) : std::nullopt)
        return *place;
    throw Error(FI_EINVAL, "the local address is not one in the format of the fi_info");
}

std::array<std::size_t, 8> size_limits_of(const attr::Kind& kind)
{
    const auto one_sided = [&](std::size_t size) { return kind.has_one_sided() ? size : 0; };
    const std::size_t longest = kind.max_message_size;
    return {longest,     longest,     one_sided(longest),     one_sided(snapshot_max),
            inject_size, inject_size, one_sided(inject_size), one_sided(inject_size)};
}

template <class Value>
Value option_in(const void* value, std::size_t size)
{
    if (!value || size != sizeof(Value))
        throw Error(FI_EINVAL, "this option takes a value of ", sizeof(Value), " bytes");
    return load<Value>(value);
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

// ---- Options

EndpointOptions::EndpointOptions(const attr::Kind& kind)
    : kind_(&kind), sizes_(size_limits_of(kind)), device_p2p_(FI_HMEM_P2P_ENABLED)
{}

int EndpointOptions::get(int level, int option, void* value, std::size_t* size,
                         bool has_device_memory) const
{
    if (level != FI_OPT_ENDPOINT)
        return -FI_ENOPROTOOPT;
    if (option == FI_OPT_MIN_MULTI_RECV)
        return give_option(min_multi_recv_, value, size);
    if (option == FI_OPT_CM_DATA_SIZE && kind_->type == EndpointType::connected)
        return give_option<std::size_t>(PrivateData::longest, value, size);
    if (option == FI_OPT_FI_HMEM_P2P)
        return give_option(device_p2p_, value, size);
    if (option == compat::opt_cuda_api_permitted && has_device_memory)
        return give_option(true, value, size);
    const std::size_t index = static_cast<std::size_t>(option) - compat::opt_max_msg_size;
    return index < sizes_.size() ? give_option(sizes_[index], value, size) : -FI_ENOPROTOOPT;
}

int EndpointOptions::set(int level, int option, const void* value, std::size_t size,
                         const EndpointConfig* config, bool has_device_memory)
{
    if (level != FI_OPT_ENDPOINT)
        return -FI_ENOPROTOOPT;
    switch (option) {
    case FI_OPT_MIN_MULTI_RECV:
        min_multi_recv_ = option_in<std::size_t>(value, size);
        return 0;
    case FI_OPT_FI_HMEM_P2P: {
        const int mode = option_in<int>(value, size);
        if (mode < FI_HMEM_P2P_ENABLED || mode > FI_HMEM_P2P_DISABLED)
            return -FI_EINVAL;
        if (mode == FI_HMEM_P2P_REQUIRED)
            return -FI_EOPNOTSUPP;
        if (has_device_memory && !config &&
            (mode == FI_HMEM_P2P_DISABLED) != (device_p2p_ == FI_HMEM_P2P_DISABLED))
            throw Error(FI_EOPNOTSUPP, "it is too late for this endpoint to change its use of P2P");
        device_p2p_ = mode;
        return 0;
    }
    case compat::opt_cuda_api_permitted:
        if (option_in<std::uint8_t>(value, size) == 0 && has_device_memory)
            throw Error(FI_EOPNOTSUPP, "weft needs CUDA's calls to move device memory");
        return 0;
    case compat::opt_shared_memory_permitted:
        return permit_shared_memory(option_in<std::uint8_t>(value, size) != 0, config);
    default:
        break;
    }
    const std::size_t index = static_cast<std::size_t>(option) - compat::opt_max_msg_size;
    if (index >= sizes_.size())
        return -FI_ENOPROTOOPT;
    // A lower limit is only the program's promise: nothing in weft is sized by it.
    const auto wanted = option_in<std::size_t>(value, size);
    if (const std::size_t most = size_limits_of(*kind_)[index]; wanted > most)
        throw Error(FI_EINVAL, "this option can be at most ", most, ", not ", wanted);
    sizes_[index] = wanted;
    return 0;
}

int EndpointOptions::permit_shared_memory(bool is_permitted, const EndpointConfig* config)
{
    if (!is_permitted && permits_shared_memory_ && kind_->type != EndpointType::datagram) {
        if (!config)
            throw Error(FI_EOPNOTSUPP, "it is too late for this endpoint to give up shared memory");
        if (links_on(SocketKind::tcp, config->settings) == 0 || config->identity.name().port == 0)
            throw Error(FI_EOPNOTSUPP, "this endpoint has no link but shared memory");
    }
    // Once it is too late, the links stay as they are.
    if (config)
        permits_shared_memory_ = is_permitted;
    return 0;
}

void EndpointOptions::apply_to(EndpointConfig& config) const
{
    config.settings.has_device_p2p &= device_p2p_ != FI_HMEM_P2P_DISABLED;
    if (permits_shared_memory_ || kind_->type == EndpointType::datagram)
        return;
    std::erase_if(config.settings.links,
                  [](LinkId link) { return type_of(link).socket == SocketKind::local; });
    config.identity.give_up_local_links(config.settings);
}

} // namespace weft
