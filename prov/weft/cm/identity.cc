#include "cm/identity.h"

#include <algorithm>

#include "base/error.h"
#include "link/ip_socket.h"
#include "link/local_socket.h"

namespace weft {
namespace {

// The same link-local address may be on several interfaces, as on a port and its VLANs.
std::vector<IpAddress> with_scopes(std::span<const IpAddress> own, const LocalNetwork& network)
{
    std::vector<IpAddress> scoped;
    for (const IpAddress& ip : own) {
        std::vector<IpAddress> ways = network.ways_to(ip);
        std::erase_if(ways,
                      [&](const auto& way) { return way.needs_scope() && !network.has(way); });
        if (ways.empty())
            throw Error(EADDRNOTAVAIL, "cannot listen on ", ip.text(),
                        ", which is on no interface that weft may use; check FI_WEFT_IFACE");
        scoped.insert(scoped.end(), ways.begin(), ways.end());
    }
    return scoped;
}

} // namespace

Identity::Identity(const Settings& settings, const Name& place, int family, EndpointType type,
                   bool listens)
    : name_{.host = {}, .secret = make_secret()}, is_open_(place.port != 0 || family != AF_UNSPEC),
      job_key_(settings.job_key),
      greeting_flags_(settings.job_key.empty() ? 0 : Greeting::has_job_key),
      links_(links_on(SocketKind::local, settings) | links_on(SocketKind::tcp, settings)),
      keys_{name_.key()}, type_(type)
{
    const bool is_datagram = type == EndpointType::datagram;
    if (links_on(SocketKind::tcp, settings) != 0 || is_open_ || is_datagram)
        take_port(settings, place, family);
    if (links_on(SocketKind::local, settings) != 0 && listens && !is_datagram) {
        for (const PeerKey key : keys_)
            sockets_->listeners.push_back({SocketKind::local, listen_locally(key)});
    }
}

Identity Identity::as_context(ContextId context) const
{
    Identity copy = *this;
    copy.context_ = context;
    copy.sockets_ = std::make_shared<Sockets>();
    return copy;
}

void Identity::take_port(const Settings& settings, const Name& place, int family)
{
    const PortUse stream_use =
        links_on(SocketKind::tcp, settings) != 0 ? PortUse::listening : PortUse::reserving;
    const PortUse use = type_ == EndpointType::datagram ? PortUse::datagrams : stream_use;
    std::vector<IpAddress> addresses = place.host.addresses();
    const bool is_everywhere = addresses.empty() && settings.interfaces.empty();
    const std::vector<InterfaceAddress> available = list_interfaces();
    network_ = LocalNetwork{available, settings.interfaces};
    if (addresses.empty())
        addresses = choose_addresses(available, settings.interfaces, family);
    std::erase_if(addresses, [&](const IpAddress& address) {
        return family != AF_UNSPEC && address.family() != family;
    });
    if (addresses.empty()) {
        if (is_open_ || use == PortUse::datagrams || links_on(SocketKind::local, settings) == 0)
            throw Error(ENODEV,
                        "no interface that is up has a usable address; try: ip link set lo up");
        return;
    }

    const auto to_bind =
        is_everywhere ? std::vector<IpAddress>{} : with_scopes(addresses, network_);
    Port bound;
    try {
        bound = weft::take_port(
            to_bind, place.port ? PortRange{place.port, place.port} : settings.ports, use);
    } catch (const Error& error) {
        if (place.port != 0 || settings.ports.first == 0)
            throw;
        throw Error(error.code(), error.what(), "; change FI_WEFT_PORTS");
    }
    for (Fd& socket : bound.sockets) {
        if (use == PortUse::reserving)
            sockets_->reserved_port.push_back(std::move(socket));
        else
            sockets_->listeners.push_back(
                {use == PortUse::listening ? SocketKind::tcp : SocketKind::none,
                 std::move(socket)});
    }
    name_.host = Host::to_advertise(addresses);
    if (!name_.host.is_complete())
        all_addresses_ = addresses;
    name_.port = bound.number;

    if (is_open_) {
        const bool hides_loopback = !name_.host.first_address().is_loopback() &&
                                    std::ranges::any_of(addresses, &IpAddress::is_loopback);
        greeting_flags_ |= Greeting::sender_is_open |
                           (is_everywhere ? Greeting::open_everywhere : 0) |
                           (hides_loopback ? Greeting::open_on_loopback : 0);
        keys_ = keys_of(greeting(HandshakeCode::hello, {}, 0), std::nullopt, true);
        for (const IpAddress& address : addresses)
            keys_.push_back(key_of({address, bound.number}));
        std::sort(keys_.begin() + 1, keys_.end());
        keys_.erase(std::unique(keys_.begin() + 1, keys_.end()), keys_.end());
    }
}

void Identity::give_up_local_links(const Settings& settings)
{
    links_ = links_on(SocketKind::tcp, settings);
    std::erase_if(sockets_->listeners,
                  [](const ListeningSocket& one) { return one.kind == SocketKind::local; });
}

bool Identity::has_key(PeerKey key) const
{
    return std::ranges::find(keys_, key) != keys_.end();
}

bool Identity::is_meant_by(const Greeting& hello, SocketKind socket) const
{
    if (!(hello.flags & Greeting::target_is_address))
        return hello.target == id();
    // Whatever address the peer used, such as that of a router in between, it led here.
    return is_open_ && (socket == SocketKind::tcp || has_key(hello.target));
}

Credential Identity::credential_asked_of(const Greeting& hello) const
{
    const bool is_by_port = is_open_ && (hello.flags & Greeting::target_is_address);
    return credential_of(is_by_port ? Secret{} : name_.secret, job_key_);
}

Credential Identity::credential_toward(const Name& name) const
{
    return credential_of(name.secret, job_key_);
}

Greeting Identity::greeting(HandshakeCode code, PeerKey target, ContextId target_context) const
{
    return {.preamble = {.code = code},
            .sender = id(),
            .target = target,
            .nonce = make_secret(),
            .port = name_.port,
            .flags = greeting_flags_,
            .host = name_.host,
            .sender_context = context_,
            .target_context = target_context,
            .type = type_,
            .links = links_,
            .more = MoreAddresses::beside(name_.host, all_addresses_)};
}

} // namespace weft
