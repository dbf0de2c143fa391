#include "wire/handshake.h"

#include <algorithm>

namespace weft {

std::string_view describe(Verdict refusal)
{
    switch (refusal) {
    case Verdict::wrong_endpoint:
        return "another endpoint listens there";
    case Verdict::already_connected:
        return "it already knows this endpoint by another connection";
    default:
        return "its answer makes no sense";
    }
}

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

} // namespace

std::vector<PeerKey> keys_of(const Greeting& greeting, std::optional<IpAddress> origin,
                             bool is_local)
{
    std::vector<PeerKey> keys{greeting.sender};
    if (!(greeting.flags & Greeting::sender_is_open))
        return keys;
    std::vector<IpAddress> addresses = greeting.host.addresses();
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

GreetingState examine_greeting(Bytes arrived)
{
    constexpr Greeting::Preamble ours;
    const std::size_t comparable = std::min(arrived.size(), ours.magic.size());
    if (!std::equal(arrived.data(), arrived.data() + comparable, bytes_of(ours.magic).data()))
        return GreetingState::not_weft;
    if (arrived.size() < sizeof ours)
        return GreetingState::incomplete;
    if (load<Greeting::Preamble>(arrived.data()).version != wire_version)
        return GreetingState::other_version;
    if (arrived.size() < sizeof(Greeting))
        return GreetingState::incomplete;
    const auto greeting = load<Greeting>(arrived.data());
    return greeting.host.is_valid() && greeting.resume_at == 0 ? GreetingState::complete
                                                               : GreetingState::not_weft;
}

} // namespace weft
