// fi_getinfo: an entry for each type of endpoint, shaped by the hints.
#include "api/getinfo.h"

#include <algorithm>
#include <cstdlib>
#include <memory>

#include "api/adapters.h"
#include "api/attributes.h"
#include "api/av/address_range.h"
#include "api/mpi_library.h"
#include "base/error.h"
#include "base/fi_compat.h"
#include "base/log.h"
#include "base/os/interfaces.h"
#include "base/parameters.h"
#include "cm/peers/address_format.h"
#include "link/link.h"
#include "mem/cursor.h"
#include "wire/frame.h"

namespace weft {
namespace {

// Private to libfabric: a utility provider is looking for something to stand on. weft needs none,
// and would be listed behind it.
constexpr std::uint64_t core_provider_only = 1ULL << 59;

// Each bit a field of its own, so that any layout of tags fits.
constexpr std::uint64_t any_tag_format = 0xaaaaaaaaaaaaaaaa;

using InfoOwner = std::unique_ptr<fi_info, decltype(&fi_freeinfo)>;

template <class T>
T* allocated(T* pointer)
{
    if (!pointer)
        throw std::bad_alloc{};
    return pointer;
}

template <class T>
T or_empty(const T* attributes)
{
    return attributes ? *attributes : T{};
}

// Copies bytes, since the hint may be a value that these headers do not know.
template <class Enum>
void echo(Enum& reply, const Enum& hint, Enum otherwise)
{
    std::memcpy(&reply, load<unsigned>(&hint) != 0 ? &hint : &otherwise, sizeof reply);
}

template <class Attributes>
void echo_auth_key(Attributes& reply, const Attributes* hint)
{
    if (const std::string key = attr::auth_key_in(hint); !key.empty()) {
        reply.auth_key = static_cast<std::uint8_t*>(allocated(std::malloc(key.size())));
        reply.auth_key_size = key.copy(reinterpret_cast<char*>(reply.auth_key), key.size());
    }
}

std::uint32_t granted_class(std::uint32_t hint)
{
    return hint == FI_TC_UNSPEC || attr::dscp_of(hint) != 0 ? hint
                                                            : std::uint32_t{FI_TC_BEST_EFFORT};
}

void describe_transfers(fi_info& reply, const fi_info& hints, const attr::Kind& kind)
{
    const fi_tx_attr tx_hint = or_empty(hints.tx_attr);
    fi_tx_attr& tx = *reply.tx_attr;
    tx.caps = reply.caps & (FI_SEND | attr::local_access) ? reply.caps & attr::tx_caps : 0;
    tx.op_flags = tx_hint.op_flags;
    tx.msg_order = kind.order;
    tx.inject_size = inject_size;
    tx.size = std::max(tx_hint.size, attr::default_queue_size);
    tx.iov_limit = iov_limit;
    tx.rma_iov_limit = kind.has_one_sided() ? range_limit : 0;
    tx.tclass = granted_class(tx_hint.tclass);

    const fi_rx_attr rx_hint = or_empty(hints.rx_attr);
    fi_rx_attr& rx = *reply.rx_attr;
    rx.caps = reply.caps & (FI_RECV | attr::remote_access) ? reply.caps & attr::rx_caps : 0;
    rx.op_flags = rx_hint.op_flags;
    rx.msg_order = kind.order;
    rx.size = std::max(rx_hint.size, attr::default_queue_size);
    rx.iov_limit = iov_limit;

    const fi_ep_attr ep_hint = or_empty(hints.ep_attr);
    fi_ep_attr& ep = *reply.ep_attr;
    ep.type = kind.code;
    ep.protocol = attr::protocol;
    ep.protocol_version = wire_version;
    ep.max_msg_size = kind.max_message_size;
    if (kind.has_one_sided()) {
        ep.max_order_raw_size = std::max(ep_hint.max_order_raw_size, max_message_size);
        ep.max_order_war_size = snapshot_max;
        ep.max_order_waw_size = std::max(ep_hint.max_order_waw_size, max_message_size);
    }
    ep.mem_tag_format = ep_hint.mem_tag_format != 0 ? ep_hint.mem_tag_format : any_tag_format;
    ep.tx_ctx_cnt = std::max<std::size_t>(ep_hint.tx_ctx_cnt, 1);
    ep.rx_ctx_cnt = std::max<std::size_t>(ep_hint.rx_ctx_cnt, 1);
}

// MPICH asks with version 0, and means the latest.
bool is_before_1_5(std::uint32_t version)
{
    return version != 0 && version < FI_VERSION(1, 5);
}

std::uint64_t choose_caps(const fi_info& hints, const attr::Kind& kind, std::uint32_t version)
{
    const std::uint64_t caps = attr::granted_caps(hints, kind);
    // Charm++ names only FI_REMOTE_READ, and then reads. Whoever sends has the queue for that.
    const bool may_read = is_before_1_5(version) && (caps & FI_REMOTE_READ) && (caps & FI_SEND);
    return caps | (may_read ? FI_READ : 0);
}

// The host's memory needs no mode, but weft gives virtual addresses or its own keys to a program
// that asks for them.
int choose_mr_mode(int hint, std::uint32_t version)
{
    // The two modes from before libfabric 1.5 are names, not bits that a provider may clear.
    if (hint == compat::mr_basic || hint == compat::mr_scalable)
        return hint;
    // No hint then stood for either, but Charm++ receives long messages only with the first.
    if (is_before_1_5(version))
        return hint == 0 ? compat::mr_basic : compat::mr_scalable;
    // Nobody wishes to register local buffers, so such hints list all that the program can put up
    // with. Some of those programs, fabtests among them, count on the other bits being cleared.
    return hint & FI_MR_LOCAL ? 0 : hint & (FI_MR_VIRT_ADDR | FI_MR_PROV_KEY);
}

void describe_domain(fi_domain_attr& domain, const fi_domain_attr& hint, const attr::Kind& kind,
                     std::uint32_t version)
{
    domain.name = allocated(strdup(attr::provider_name));
    echo(domain.threading, hint.threading, FI_THREAD_SAFE);
    echo(domain.control_progress, hint.control_progress, FI_PROGRESS_AUTO);
    echo(domain.data_progress, hint.data_progress, FI_PROGRESS_MANUAL);
    echo(domain.resource_mgmt, hint.resource_mgmt, FI_RM_ENABLED);
    // Either type works. A program that is told FI_AV_TABLE may assume that its peer has address 0.
    echo(domain.av_type, hint.av_type, FI_AV_UNSPEC);
    domain.mr_mode = choose_mr_mode(hint.mr_mode, version);
    domain.mr_iov_limit = iov_limit;
    domain.mr_cnt = attr::regions_per_domain;
    domain.mr_key_size = domain.cq_data_size = sizeof(std::uint64_t);
    domain.cq_cnt = domain.cntr_cnt = domain.ep_cnt = attr::objects_per_domain;
    domain.tx_ctx_cnt = domain.rx_ctx_cnt = attr::objects_per_domain;
    domain.max_ep_tx_ctx = domain.max_ep_rx_ctx = kind.most_contexts;
    domain.max_ep_stx_ctx = domain.max_ep_srx_ctx = attr::objects_per_domain;
    domain.caps = (attr::domain_caps & ~attr::only_on_request) | hint.caps;
    domain.max_err_data = attr::error_text_size;
    domain.tclass = granted_class(hint.tclass);
}

// Of the fields that libfabric has added since 1.17.
std::optional<std::string> find_unmet_extended_hint(const fi_domain_attr* hint,
                                                    std::uint32_t version)
{
    const auto beyond = [&](const auto& field, std::uint64_t most) -> std::optional<std::string> {
        if (field.get(hint, version) <= most)
            return std::nullopt;
        return concat("domain_attr->", field.name, ": asked for ", field.get(hint, version),
                      ", and weft offers at most ", most);
    };
    const auto keys = beyond(compat::max_ep_auth_key, 1);
    return keys ? keys : beyond(compat::max_group_id, 0);
}

// The addresses of a reply. Each call throws an Error that names the hint that cannot be met.
class ReplyAddresses {
public:
    explicit ReplyAddresses(const fi_info& hints)
        : format_(choose_format(hints)),
          takes_either_family_(
              (hints.addr_format == FI_SOCKADDR || hints.addr_format == compat::sockaddr_ip) &&
              !hints.src_addr && !hints.dest_addr)
    {
        if (hints.src_addr)
            source_ = decode("src_addr", hints.src_addr, hints.src_addrlen);
        if (hints.dest_addr)
            destination_ = decode("dest_addr", hints.dest_addr, hints.dest_addrlen);
    }

    void resolve(const char* node, const char* service, std::uint64_t flags)
    {
        int family = takes_either_family_ ? AF_UNSPEC : format_.family();
        const auto url = node && !service ? AddressUrl::parse(node) : std::nullopt;
        if (url) {
            node = url->node.empty() ? nullptr : url->node.c_str();
            service = url->service.empty() ? nullptr : url->service.c_str();
            family = family == AF_UNSPEC ? url->family : family;
        }
        SocketAddress address =
            SocketAddress::resolve(node, service, family, flags & FI_NUMERICHOST);
        if (takes_either_family_ && address.ip.family() == AF_INET6) {
            fi_info settled{};
            settled.addr_format = FI_SOCKADDR_IN6;
            format_ = choose_format(settled);
        }
        if (flags & FI_SOURCE) {
            source_ = Name::of(address);
            return;
        }
        if (address.ip.is_any())
            address.ip = IpAddress::loopback(address.ip.family());
        destination_ = Name::of(address);
    }

    void check_source(std::span<const InterfaceAddress> interfaces) const
    {
        for (const IpAddress& ip : source_.host.addresses()) {
            if (!ip.is_loopback() && std::ranges::count(interfaces, ip, &InterfaceAddress::ip) == 0)
                throw Error(FI_ENODATA, "src_addr: ", ip.text(), " is not an address of this host");
        }
    }

    // The first address in the name of an endpoint that has this choice.
    std::optional<IpAddress> first_of(std::vector<IpAddress> chosen) const
    {
        if (!source_.host.addresses().empty())
            return source_.host.first_address();
        std::erase_if(chosen, [&](const IpAddress& ip) {
            return format_.family() != AF_UNSPEC && ip.family() != format_.family();
        });
        if (chosen.empty())
            return std::nullopt;
        return Host::to_advertise(chosen).first_address();
    }

    void describe(fi_info& reply) const
    {
        reply.addr_format = format_.code();
        format_.put(source_, reply.src_addr, reply.src_addrlen);
        if (destination_)
            format_.put(*destination_, reply.dest_addr, reply.dest_addrlen);
    }

private:
    static AddressFormat choose_format(const fi_info& hints)
    {
        if (const auto format = AddressFormat::of(hints))
            return *format;
        throw Error(FI_ENODATA, "addr_format: asked for ", hints.addr_format,
                    ", and weft offers its own names, FI_SOCKADDR_IN and FI_SOCKADDR_IN6");
    }

    Name decode(std::string_view field, const void* address, std::size_t size) const
    {
        if (const auto name = size >= format_.size() ? format_.decode(address) : std::nullopt)
            return *name;
        throw Error(FI_ENODATA, field, ": these ", size, " bytes are no address in this format");
    }

    AddressFormat format_;
    bool takes_either_family_; // so the node settles it
    Name source_{.host = {}};
    std::optional<Name> destination_;
};

struct Hardware {
    std::vector<InterfaceAddress> interfaces;
    std::vector<IpAddress> chosen; // none if no link reaches another host
    std::vector<verbs::Adapter> adapters;
};

// Says at any log level what is wrong with them: the user has chosen weft and meant it to work.
std::optional<Hardware> hardware_if_settings_are_usable()
{
    try {
        Settings settings = current_settings();
        std::vector<InterfaceAddress> interfaces = list_interfaces();
        std::vector<IpAddress> chosen;
        if (links_on(SocketKind::tcp, settings) != 0)
            chosen = choose_addresses(interfaces, settings.interfaces);
        return Hardware{std::move(interfaces), std::move(chosen), adapters_for(settings)};
    } catch (const Error& error) {
        log::notice(error.what());
        return std::nullopt;
    }
}

std::optional<NicFacts> first_interface(const Hardware& hardware, const ReplyAddresses& addresses)
{
    const auto ip = hardware.chosen.empty() ? std::nullopt : addresses.first_of(hardware.chosen);
    if (!ip)
        return std::nullopt;
    // Loopback answers to all of 127.0.0.0/8, and lists one address.
    const auto found = std::ranges::find_if(hardware.interfaces, [&](const InterfaceAddress& one) {
        return one.ip == (ip->is_loopback() ? IpAddress::loopback(ip->family()) : *ip);
    });
    return found == hardware.interfaces.end() ? std::nullopt : std::optional{facts_of(*found)};
}

InfoOwner describe(const attr::Kind& kind, const fi_info& hints, const ReplyAddresses& addresses,
                   std::uint32_t version)
{
    InfoOwner reply{allocated(fi_allocinfo()), fi_freeinfo};
    addresses.describe(*reply);
    reply->caps = choose_caps(hints, kind, version);
    reply->handle = hints.handle;
    describe_transfers(*reply, hints, kind);
    describe_domain(*reply->domain_attr, or_empty(hints.domain_attr), kind, version);
    reply->domain_attr->mr_mode |= reply->caps & FI_HMEM ? FI_MR_HMEM : 0;
    compat::max_ep_auth_key.set(reply->domain_attr,
                                compat::max_ep_auth_key.get(hints.domain_attr, version));
    compat::max_cntr_value.set(reply->domain_attr, UINT64_MAX);
    compat::max_err_cntr_value.set(reply->domain_attr, UINT64_MAX);
    reply->domain_attr->caps |= reply->caps & attr::domain_caps;
    echo_auth_key(*reply->ep_attr, hints.ep_attr);
    echo_auth_key(*reply->domain_attr, hints.domain_attr);
    reply->fabric_attr->name = allocated(strdup(attr::provider_name));
    return reply;
}

int cannot_meet(std::string_view hint)
{
    log::info(concat("cannot meet hint ", hint));
    return -FI_ENODATA;
}

} // namespace

int getinfo(std::uint32_t version, const char* node, const char* service, std::uint64_t flags,
            const fi_info* hints_or_null, fi_info** info)
{
    if ((flags & core_provider_only) || !serves_caller(version, hints_or_null))
        return -FI_ENODATA;
    const auto hardware = hardware_if_settings_are_usable();
    if (!hardware)
        return -FI_ENODATA;
    const fi_info hints = or_empty(hints_or_null);
    if (const auto unmet = attr::find_unmet_by_all(hints))
        return cannot_meet(*unmet);
    if (const auto unmet = find_unmet_extended_hint(hints.domain_attr, version))
        return cannot_meet(*unmet);

    std::optional<ReplyAddresses> addresses;
    try {
        addresses.emplace(hints);
        if (node || service)
            addresses->resolve(node, service, flags);
        addresses->check_source(hardware->interfaces);
    } catch (const Error& error) {
        return cannot_meet(error.what());
    }

    InfoOwner list{nullptr, fi_freeinfo};
    const std::optional<NicFacts> interface = first_interface(*hardware, *addresses);
    const std::uint64_t withheld = withheld_caps(hints);
    for (std::size_t i = attr::kinds.size(); i-- > 0;) {
        attr::Kind kind = attr::kinds[i];
        if (attr::find_unmet(hints, kind))
            continue;
        kind.caps &= ~withheld;
        InfoOwner reply = describe(kind, hints, *addresses, version);
        const bool has_adapter = !hardware->adapters.empty() && kind.type != EndpointType::datagram;
        if (auto nic = has_adapter ? facts_of(hardware->adapters.front()) : interface) {
            if (!may_show_pci_address(hints))
                nic->pci_address.clear();
            reply->nic = describe_nic(*nic);
        }
        reply->next = list.release();
        list = std::move(reply);
    }
    *info = list.release();
    return 0;
}

} // namespace weft
