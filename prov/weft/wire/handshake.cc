#include "wire/handshake.h"

#include <algorithm>

#include "base/error.h"

namespace weft {
namespace {

std::vector<IpAddress> loopback_addresses(std::uint8_t flags)
{
    std::vector<IpAddress> addresses;
    if (flags & (Greeting::open_on_loopback | Greeting::open_everywhere))
        addresses = {IpAddress::loopback(AF_INET), IpAddress::loopback(AF_INET6)};
    // On Debian and its kin, the host's own name resolves to this one.
    if (flags & Greeting::open_everywhere)
        addresses.push_back(IpAddress::parse("127.0.1.1").value());
    return addresses;
}

bool has_valid_addresses(const Greeting& greeting)
{
    return greeting.host.is_valid() && greeting.more.count <= MoreAddresses::most;
}

} // namespace

MoreAddresses MoreAddresses::beside(const Host& named, std::span<const IpAddress> best_first)
{
    const std::vector<IpAddress> known = named.addresses();
    MoreAddresses more;
    for (const IpAddress& address : best_first) {
        if (more.count < most && !address.is_loopback() && std::ranges::count(known, address) == 0)
            more.addresses[more.count++] = address.as_ipv6();
    }
    return more;
}

std::vector<IpAddress> Greeting::addresses() const
{
    std::vector<IpAddress> all = host.addresses();
    for (const auto& address : std::span{more.addresses}.first(more.count))
        all.emplace_back(address);
    return all;
}

std::vector<PeerKey> keys_of(const Greeting& greeting, std::optional<IpAddress> origin,
                             bool is_local)
{
    std::vector<PeerKey> keys{greeting.sender};
    if (!(greeting.flags & Greeting::sender_is_open))
        return keys;
    std::vector<IpAddress> addresses = greeting.addresses();
    if (origin && (greeting.flags & Greeting::open_everywhere))
        addresses.push_back(*origin);
    for (const IpAddress& address : loopback_addresses(greeting.flags))
        addresses.push_back(address);
    for (const IpAddress& address : addresses) {
        if (is_local || !address.is_loopback())
            keys.push_back(key_of({address, greeting.port}));
    }
    return keys;
}

Name name_of_sender(const Greeting& greeting)
{
    if (greeting.flags & Greeting::sender_is_open)
        return {.host = greeting.host, .port = greeting.port};
    return Name::overheard(greeting.host, greeting.port, greeting.sender);
}

void throw_refusal(HandshakeCode refusal)
{
    switch (refusal) {
    case HandshakeCode::wrong_endpoint:
        throw Error(ECONNREFUSED, "another endpoint listens there");
    case HandshakeCode::given_up:
        throw Error(ECONNREFUSED, "it has taken this endpoint for dead");
    case HandshakeCode::already_connected:
        throw Error(EAGAIN, "it knows this endpoint by another connection");
    case HandshakeCode::exhausted:
        throw Error(EAGAIN, "it is out of descriptors or memory; check its ulimit -n");
    case HandshakeCode::not_admitted:
        throw Error(EACCES, "it does not admit this endpoint; give both the same FI_WEFT_KEY or "
                            "auth_key");
    case HandshakeCode::wrong_type:
        throw Error(ECONNREFUSED, "it is another type of endpoint, or does not listen");
    case HandshakeCode::no_context:
        throw Error(ECONNREFUSED, "it has no such receive context");
    case HandshakeCode::busy:
        throw Error(EAGAIN, "its backlog of requests is full (FI_BACKLOG)");
    case HandshakeCode::no_link:
        throw Error(ENOLINK,
                    "it cannot connect by any link that FI_WEFT_LINKS allows on both sides");
    case HandshakeCode::unanswered:
        throw Error(ETIME, "its requests on the link have had no answer");
    default:
        throw Error(EPROTO, "its handshake makes no sense");
    }
}

bool is_complete(Bytes arrived, HandshakeCode expected)
{
    constexpr Preamble ours;
    const std::size_t comparable = std::min(arrived.size(), ours.magic.size());
    if (!std::equal(arrived.data(), arrived.data() + comparable, bytes_of(ours.magic).data()))
        throw Error(EPROTO, "it is not weft");
    if (arrived.size() < sizeof ours)
        return false;
    const auto theirs = load<Preamble>(arrived.data());
    if (theirs.version != wire_version) {
        throw Error(EPROTONOSUPPORT, "it speaks wire version ", theirs.version, " and this side ",
                    wire_version);
    }
    const bool is_answer =
        expected == HandshakeCode::challenge || expected == HandshakeCode::welcome;
    if (theirs.code != expected)
        throw_refusal(is_answer ? theirs.code : HandshakeCode::hello);
    if (arrived.size() < size_of(expected))
        return false;
    if (size_of(expected) == sizeof(Greeting) &&
        !has_valid_addresses(load<Greeting>(arrived.data())))
        throw Error(EPROTO, "its list of addresses makes no sense");
    return true;
}

} // namespace weft
