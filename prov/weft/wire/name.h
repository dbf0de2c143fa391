// An endpoint's name: what fi_getname gives and fi_av_insert takes.
#pragma once

#include <array>
#include <optional>
#include <vector>

#include "base/os/ip_address.h"

namespace weft {

// A public number that identifies an endpoint. Every endpoint has one that derives from its
// secret, its id. One that is reached by host and port also has a key for each address.
enum class PeerKey : std::uint64_t {};

std::string hex(PeerKey key);
PeerKey key_of(const SocketAddress& address);

// As many of a host's addresses as a name has room for.
struct Host {
    std::uint8_t counts = 0; // of IPv4 addresses in the low four bits, of IPv6 in the high
    std::array<std::byte, 44> packed{};

    static Host of(std::span<const IpAddress> best_first);
    static Host of(const IpAddress& only);
    // Of those that an endpoint listens on. From another host, loopback would lead to the wrong
    // process.
    static Host to_advertise(std::vector<IpAddress> best_first);
    bool is_valid() const;
    std::vector<IpAddress> addresses() const;
    // There must be one.
    IpAddress first_address() const;

    bool operator==(const Host&) const = default;
};

// All zero in a name that holds only a host and a port.
using Secret = std::array<std::byte, 16>;

Secret make_secret();

struct Name {
    static constexpr std::uint8_t current_format = 0xe1;
    // A name that has been learnt from its owner's traffic. In place of the secret it holds the id,
    // and then anything else that an answer needs.
    static constexpr std::uint8_t overheard_format = 0xe2;

    std::uint8_t format = current_format;
    Host host;
    std::uint16_t port = 0;
    Secret secret{};

    static Name of(const SocketAddress& address);
    static Name overheard(const Host& host, std::uint16_t port, PeerKey id, std::uint64_t rest = 0);
    // Empty if the bytes at `from`, of which there must be sizeof(Name), are not a name.
    static std::optional<Name> decode(const void* from);

    bool has_secret() const { return secret != Secret{}; }
    // Whether it says enough to find an endpoint by.
    bool is_reachable() const { return has_secret() || (port != 0 && host.counts != 0); }
    // The name must be reachable.
    PeerKey key() const;
    // Shows the id in place of the secret.
    std::string text() const { return text(has_secret() ? std::optional{key()} : std::nullopt); }
    // The same, for a name without its secret whose id is known.
    std::string text(std::optional<PeerKey> id) const;
};
static_assert(sizeof(Name) == 64 && Packed<Name>);

} // namespace weft
