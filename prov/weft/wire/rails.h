// The part of a handshake that sets up RDMA. A rail is one port of an adapter.
#pragma once

#include <array>

#include "base/os/ip_address.h"

namespace weft {

inline constexpr std::size_t most_rails = 4;

// Where a rail listens for librdmacm's connections.
struct RailAddress {
    static RailAddress of(const SocketAddress& address)
    {
        RailAddress rail{.port = address.port,
                         .size = static_cast<std::uint16_t>(address.ip.raw().size())};
        std::memcpy(rail.ip.data(), address.ip.raw().data(), rail.size);
        return rail;
    }

    // Empty if there is no such rail.
    std::optional<SocketAddress> get() const
    {
        if (size != 4 && size != ip.size())
            return std::nullopt;
        return SocketAddress{IpAddress{std::span{ip}.first(size)}, port};
    }

    bool operator==(const RailAddress&) const = default;

    std::array<std::byte, 16> ip{};
    std::uint16_t port = 0;
    std::uint16_t size = 0;
};

// A proof lists the dialler's, best first. A welcome repeats those that the answerer has connected
// to, in the same places. With none, the streams go over the socket.
using Rails = std::array<RailAddress, most_rails>;

// What the two ends of those connections show each other. It is good for one handshake.
struct RailTokens {
    using Token = std::array<std::byte, 16>;

    Token call;
    Token answer;
};

} // namespace weft
