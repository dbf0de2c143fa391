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

// As many of a host's addresses as a name has room for, in their order. The number of words that
// an address takes says what it is:
//
//     1  IPv4
//     2  the second half of an IPv6 address in fe80::/64
//     3  IPv6 without its first word, which is that of the last address of three or four words
//     4  IPv6
struct Host {
    static constexpr std::size_t word_size = 4;
    static constexpr std::size_t words = 7;
    static constexpr std::uint8_t incomplete = 1 << words;

    std::uint8_t ends = 0; // a bit for each word with which an address ends, and `incomplete`
    std::array<std::byte, words * word_size> packed{};

    static Host of(std::span<const IpAddress> best_first);
    static Host of(const IpAddress& only) { return of({&only, 1}); }
    // Of those that an endpoint listens on. From another host, loopback would lead to the wrong
    // process.
    static Host to_advertise(std::vector<IpAddress> best_first);
    bool is_valid() const;
    bool is_empty() const { return (ends & ~incomplete) == 0; }
    // Whether it had room for them all.
    bool is_complete() const { return !(ends & incomplete); }
    std::vector<IpAddress> addresses() const;
    // There must be one.
    IpAddress first_address() const;

    bool operator==(const Host&) const = default;
};

// All zero in a name that holds only a host and a port.
using Secret = std::array<std::byte, 16>;

Secret make_secret();

struct Name {
    static constexpr std::uint8_t current_format = 0xe3;
    // A name that has been learnt from its owner's traffic. In place of the secret it holds the id,
    // and then anything else that an answer needs.
    static constexpr std::uint8_t overheard_format = 0xe4;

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
    bool is_reachable() const { return has_secret() || (port != 0 && !host.is_empty()); }
    // The name must be reachable.
    PeerKey key() const;
    // Shows the id in place of the secret.
    std::string text() const { return text(has_secret() ? std::optional{key()} : std::nullopt); }
    // The same, for a name without its secret whose id is known.
    std::string text(std::optional<PeerKey> id) const;
};
// LCI has room for no more, and aws-ofi-nccl and NIXL for 56 bytes.
static_assert(sizeof(Name) == 48 && Packed<Name>);

} // namespace weft
