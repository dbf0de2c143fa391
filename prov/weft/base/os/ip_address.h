// IPv4 and IPv6 addresses as one value type.
#pragma once

#include <netinet/in.h>

#include <array>
#include <cstdint>
#include <optional>
#include <string>

#include "base/bytes.h"

namespace weft {

class IpAddress {
public:
    // From 4 or 16 bytes in network order.
    explicit IpAddress(Bytes raw);
    static std::optional<IpAddress> parse(const std::string& text);
    static IpAddress any(int family);
    static IpAddress loopback(int family);

    int family() const;
    Bytes raw() const { return Bytes{bytes_}.last(family() == AF_INET ? 4 : 16); }
    const std::array<std::byte, 16>& as_ipv6() const { return bytes_; }
    bool is_any() const { return *this == any(family()); }
    bool is_loopback() const;
    // An IPv6 link-local address can be used only with a scope, the index of one of this host's
    // interfaces. That is no part of raw(), and never travels. Other addresses have scope 0.
    bool needs_scope() const;
    unsigned scope() const { return load<unsigned>(scope_.data()); }
    IpAddress with_scope(unsigned scope) const;
    bool is_within(const IpAddress& network, unsigned prefix_bits) const;
    // The address that many further on. Empty if there is none.
    std::optional<IpAddress> plus(std::uint64_t steps) const;
    std::string text() const;

    bool operator==(const IpAddress&) const = default;

private:
    std::array<std::byte, 16> bytes_{}; // IPv4 in its mapped form, ::ffff:a.b.c.d
    std::array<std::byte, 4> scope_{};  // unaligned, since each peer keeps a list of addresses
};

// A socket address in the form that system calls take.
struct NativeAddress {
    sockaddr_storage storage{};
    socklen_t size = sizeof storage;

    sockaddr* get() { return reinterpret_cast<sockaddr*>(&storage); }
    const sockaddr* get() const { return reinterpret_cast<const sockaddr*>(&storage); }
};

struct SocketAddress {
    IpAddress ip;
    std::uint16_t port = 0;

    // Empty unless it is a sockaddr_in or a sockaddr_in6.
    static std::optional<SocketAddress> from_native(const void* address);
    // Throws if either is unknown. A null node is every local address, a null service port 0.
    // With AF_UNSPEC, IPv4 is preferred.
    static SocketAddress resolve(const char* node, const char* service, int family, bool numeric);

    NativeAddress native() const;
    std::string text() const;
};

} // namespace weft
