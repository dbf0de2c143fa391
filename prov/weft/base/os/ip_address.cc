#include "base/os/ip_address.h"

#include <arpa/inet.h>
#include <net/if.h>
#include <netdb.h>

#include <bit>
#include <cstdlib>
#include <memory>

#include "base/error.h"
#include "base/os/fd.h"

namespace weft {
namespace {

constexpr std::array<std::uint8_t, 12> v4_prefix{0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0xff, 0xff};

template <class Address>
IpAddress from_raw(const Address& address)
{
    return IpAddress{std::as_bytes(std::span{&address, 1})};
}

} // namespace

IpAddress::IpAddress(Bytes raw)
{
    std::memcpy(bytes_.data(), v4_prefix.data(), v4_prefix.size());
    std::memcpy(bytes_.data() + bytes_.size() - raw.size(), raw.data(), raw.size());
}

std::optional<IpAddress> IpAddress::parse(const std::string& text)
{
    if (in_addr v4{}; inet_pton(AF_INET, text.c_str(), &v4) == 1)
        return from_raw(v4);
    if (in6_addr v6{}; inet_pton(AF_INET6, text.c_str(), &v6) == 1)
        return from_raw(v6);
    return std::nullopt;
}

IpAddress IpAddress::any(int family)
{
    return family == AF_INET6 ? from_raw(in6addr_any) : from_raw(in_addr{});
}

IpAddress IpAddress::loopback(int family)
{
    return family == AF_INET6 ? from_raw(in6addr_loopback) : from_raw(htonl(INADDR_LOOPBACK));
}

int IpAddress::family() const
{
    return std::memcmp(bytes_.data(), v4_prefix.data(), v4_prefix.size()) == 0 ? AF_INET : AF_INET6;
}

bool IpAddress::is_loopback() const
{
    return is_within(loopback(AF_INET), 8) || *this == loopback(AF_INET6);
}

bool IpAddress::needs_scope() const
{
    return bytes_[0] == std::byte{0xfe} && (bytes_[1] & std::byte{0xc0}) == std::byte{0x80};
}

IpAddress IpAddress::with_scope(unsigned scope) const
{
    IpAddress scoped = *this;
    scoped.scope_ = std::bit_cast<decltype(scope_)>(needs_scope() ? scope : 0);
    return scoped;
}

bool IpAddress::is_within(const IpAddress& network, unsigned prefix_bits) const
{
    if (family() != network.family())
        return false;
    for (unsigned bit = 0; bit < prefix_bits; ++bit) {
        const std::byte difference = raw()[bit / 8] ^ network.raw()[bit / 8];
        if (std::to_integer<unsigned>(difference) & (0x80U >> bit % 8))
            return false;
    }
    return true;
}

std::optional<IpAddress> IpAddress::plus(std::uint64_t steps) const
{
    IpAddress sum = *this;
    for (std::size_t i = bytes_.size(); i-- > bytes_.size() - raw().size();) {
        const unsigned column = std::to_integer<unsigned>(bytes_[i]) + steps % 256;
        sum.bytes_[i] = static_cast<std::byte>(column);
        steps = steps / 256 + column / 256;
    }
    return steps == 0 ? std::optional{sum} : std::nullopt;
}

std::string IpAddress::text() const
{
    std::array<char, INET6_ADDRSTRLEN> buffer{};
    std::string text = inet_ntop(family(), raw().data(), buffer.data(), buffer.size());
    if (scope() == 0)
        return text;
    const StdioReserved stdio;
    const char* interface = if_indextoname(scope(), buffer.data());
    return concat(text, "%", interface ? printable(interface) : concat(scope()));
}

std::optional<SocketAddress> SocketAddress::from_native(const void* address)
{
    switch (load<sa_family_t>(address)) {
    case AF_INET: {
        const auto v4 = load<sockaddr_in>(address);
        return SocketAddress{from_raw(v4.sin_addr), ntohs(v4.sin_port)};
    }
    case AF_INET6: {
        const auto v6 = load<sockaddr_in6>(address);
        return SocketAddress{from_raw(v6.sin6_addr).with_scope(v6.sin6_scope_id),
                             ntohs(v6.sin6_port)};
    }
    default:
        return std::nullopt;
    }
}

SocketAddress SocketAddress::resolve(const char* node, const char* service, int family,
                                     bool numeric)
{
    const auto failure = [&](std::string_view cause) {
        return Error(EADDRNOTAVAIL, "node '", printable(node ? node : ""), "' and service '",
                     printable(service ? service : ""), "': ", cause);
    };
    // getaddrinfo would take it modulo 65536.
    if (service && std::strtoull(service, nullptr, 10) > UINT16_MAX)
        throw failure("ports end at 65535");

    addrinfo hints{};
    hints.ai_flags = AI_PASSIVE | (numeric ? AI_NUMERICHOST : 0);
    hints.ai_family = family;
    hints.ai_socktype = SOCK_STREAM;
    addrinfo* first = nullptr;
    const StdioReserved stdio;
    if (const int status = getaddrinfo(node, service ? service : "0", &hints, &first))
        throw failure(gai_strerror(status));
    const std::unique_ptr<addrinfo, decltype(&freeaddrinfo)> owner{first, freeaddrinfo};

    std::optional<SocketAddress> best;
    for (const addrinfo* entry = first; entry; entry = entry->ai_next) {
        if (!best || (best->ip.family() != AF_INET && entry->ai_family == AF_INET))
            best = from_native(entry->ai_addr);
    }
    return best.value();
}

NativeAddress SocketAddress::native() const
{
    NativeAddress result;
    const auto store = [&](const auto& address) {
        result.size = sizeof address;
        std::memcpy(&result.storage, &address, sizeof address);
    };
    if (ip.family() == AF_INET)
        store(sockaddr_in{AF_INET, htons(port), load<in_addr>(ip.raw().data()), {}});
    else
        store(sockaddr_in6{AF_INET6, htons(port), 0, load<in6_addr>(ip.raw().data()), ip.scope()});
    return result;
}

std::string SocketAddress::text() const
{
    return ip.family() == AF_INET ? concat(ip.text(), ":", port)
                                  : concat("[", ip.text(), "]:", port);
}

} // namespace weft
