#include "wire/name.h"

#include <sodium.h>
#include <sys/random.h>

#include <algorithm>
#include <bit>
#include <functional>

#include "base/error.h"

namespace weft {
namespace {

using Ipv6Bytes = std::array<std::byte, 16>;

constexpr Ipv6Bytes link_local{std::byte{0xfe}, std::byte{0x80}};

// Reads a Host's addresses in turn.
class Unpacker {
public:
    explicit Unpacker(const Host& host) : ends_(host.ends & ~Host::incomplete), rest_(host.packed)
    {}

    // Of the next address. 0 after the last.
    std::size_t words() const { return ends_ == 0 ? 0 : std::countr_zero(ends_) + 1; }

    Bytes skip()
    {
        const Bytes stored = rest_.first(words() * Host::word_size);
        rest_ = rest_.subspan(stored.size());
        ends_ >>= words();
        return stored;
    }

    IpAddress take()
    {
        const std::size_t length = words();
        const Bytes stored = skip();
        if (length == 1)
            return IpAddress{stored};
        Ipv6Bytes whole = length == 2 ? link_local : previous_;
        std::ranges::copy(stored, std::span{whole}.last(stored.size()).begin());
        if (length > 2)
            previous_ = whole;
        return IpAddress{whole};
    }

private:
    unsigned ends_;
    Bytes rest_;
    Ipv6Bytes previous_{};
};

std::size_t words_for(const IpAddress& address, const Ipv6Bytes& previous)
{
    const auto starts_like = [&](const Ipv6Bytes& other, std::size_t words) {
        return std::memcmp(address.raw().data(), other.data(), words * Host::word_size) == 0;
    };
    if (address.family() == AF_INET)
        return 1;
    if (starts_like(link_local, 2))
        return 2;
    return starts_like(previous, 1) ? 3 : 4;
}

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
    std::size_t used = 0;
    Ipv6Bytes previous{};
    for (const IpAddress& address : best_first) {
        const std::size_t length = words_for(address, previous);
        if (used + length > words) {
            host.ends |= incomplete;
            continue;
        }
        std::ranges::copy(address.raw().last(length * word_size), &host.packed[used * word_size]);
        used += length;
        host.ends |= 1U << (used - 1);
        if (length > 2)
            previous = load<Ipv6Bytes>(address.raw().data());
    }
    return host;
}

Host Host::to_advertise(std::vector<IpAddress> best_first)
{
    if (!std::ranges::all_of(best_first, &IpAddress::is_loopback))
        std::erase_if(best_first, std::mem_fn(&IpAddress::is_loopback));
    return of(best_first);
}

IpAddress Host::first_address() const
{
    return Unpacker{*this}.take();
}

bool Host::is_valid() const
{
    for (Unpacker rest{*this}; rest.words() > 0; rest.skip()) {
        if (rest.words() * word_size > sizeof(Ipv6Bytes))
            return false;
    }
    return true;
}

std::vector<IpAddress> Host::addresses() const
{
    std::vector<IpAddress> result;
    for (Unpacker rest{*this}; rest.words() > 0;)
        result.push_back(rest.take());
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
