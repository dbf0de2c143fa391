#include "wire/name.h"

#include <sodium.h>
#include <sys/random.h>

#include <algorithm>
#include <bit>
#include <functional>

#include "base/error.h"

namespace weft {
namespace {

constexpr std::size_t v4_size = 4;
constexpr std::size_t v6_size = 16;

// SipHash: it does not give the key away, and is quick enough for millions of peers.
PeerKey keyed_hash(const Secret& key, Bytes input)
{
    static_assert(sizeof key == crypto_shorthash_KEYBYTES);
    std::array<unsigned char, crypto_shorthash_BYTES> digest{};
    crypto_shorthash(digest.data(), reinterpret_cast<const unsigned char*>(input.data()),
                     input.size(), reinterpret_cast<const unsigned char*>(key.data()));
    return load<PeerKey>(digest.data());
}

} // namespace

std::string hex(PeerKey key)
{
    return hex(static_cast<std::uint64_t>(key));
}

PeerKey key_of(const SocketAddress& address)
{
    Secret port{};
    std::memcpy(port.data(), &address.port, sizeof address.port);
    return keyed_hash(port, address.ip.raw());
}

Secret make_secret()
{
    // Not libsodium's randombytes, which aborts when it fails.
    Secret secret;
    checked(getentropy(secret.data(), secret.size()), "get random bytes");
    return secret;
}

Host Host::of(std::span<const IpAddress> best_first)
{
    Host host;
    std::vector<IpAddress> kept;
    std::size_t room = host.packed.size();
    for (const IpAddress& address : best_first) {
        if (address.raw().size() <= room) {
            room -= address.raw().size();
            kept.push_back(address);
        }
    }
    std::byte* end = host.packed.data();
    for (const int family : {AF_INET, AF_INET6}) {
        for (const IpAddress& address : kept) {
            if (address.family() == family) {
                end = std::copy_n(address.raw().data(), address.raw().size(), end);
                host.counts += family == AF_INET ? 0x01 : 0x10;
            }
        }
    }
    return host;
}

Host Host::to_advertise(std::vector<IpAddress> best_first)
{
    if (!std::ranges::all_of(best_first, &IpAddress::is_loopback))
        std::erase_if(best_first, std::mem_fn(&IpAddress::is_loopback));
    return of(best_first);
}

Host Host::of(const IpAddress& only)
{
    Host host{.counts = static_cast<std::uint8_t>(only.family() == AF_INET ? 0x01 : 0x10)};
    std::copy_n(only.raw().data(), only.raw().size(), host.packed.data());
    return host;
}

IpAddress Host::first_address() const
{
    return IpAddress{Bytes{packed}.first(counts & 0xf ? v4_size : v6_size)};
}

bool Host::is_valid() const
{
    return (counts & 0xf) * v4_size + (counts >> 4) * v6_size <= packed.size();
}

std::vector<IpAddress> Host::addresses() const
{
    std::vector<IpAddress> result;
    Bytes rest{packed};
    const auto unpack = [&](unsigned count, std::size_t size) {
        for (; count > 0; --count, rest = rest.subspan(size))
            result.emplace_back(rest.first(size));
    };
    unpack(counts & 0xf, v4_size);
    unpack(counts >> 4, v6_size);
    return result;
}

Name Name::of(const SocketAddress& address)
{
    return {.host = address.ip.is_any() ? Host{} : Host::of(address.ip), .port = address.port};
}

Name Name::overheard(const Host& host, std::uint16_t port, PeerKey id, std::uint64_t rest)
{
    return {overheard_format, host, port,
            std::bit_cast<Secret>(std::array{static_cast<std::uint64_t>(id), rest})};
}

std::optional<Name> Name::decode(const void* from)
{
    const auto name = load<Name>(from);
    if ((name.format != current_format && name.format != overheard_format) || !name.host.is_valid())
        return std::nullopt;
    return name;
}

PeerKey Name::key() const
{
    if (format == overheard_format && has_secret())
        return load<PeerKey>(secret.data());
    if (has_secret())
        return keyed_hash(secret, std::as_bytes(std::span{"weft id"}));
    return key_of({host.first_address(), port});
}

std::string Name::text(std::optional<PeerKey> id) const
{
    std::string places;
    for (const IpAddress& address : host.addresses())
        append_item(places, SocketAddress{address, port}.text(), ",");
    if (!id)
        return "weft://" + (places.empty() ? concat("*:", port) : places);
    return concat("weft://", hex(*id), places.empty() ? "" : "@", places);
}

} // namespace weft
