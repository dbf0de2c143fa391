// What the two ends of a verbs connection send each other. It is part of the wire protocol.
#pragma once

#include "base/error.h"
#include "link/verbs/adapter.h"
#include "wire/link_traits.h"

namespace weft::verbs {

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

// A proof lists the active side's, best first. A welcome repeats those that the passive side has
// connected to, in the same places.
using Rails = std::array<RailAddress, most_rails>;

// What the two ends of those connections show each other. It is good for one handshake.
struct CmTokens {
    using Token = std::array<std::byte, 16>;

    Token request;
    Token reply;
};

inline constexpr LinkTraits traits{.is_lossless = false,
                                   .copy_max = 32_KiB,
                                   .eager_max = 256_KiB,
                                   .chunk_size = 4_MiB,
                                   .push_max = 4_MiB};
inline constexpr std::size_t packet_size = 8_KiB;

enum class PacketKind : std::uint8_t {
    ack,           // empty; also the first packet, which the active side sends
    stream,        // the next bytes
    remote_buffer, // a RemoteBuffer of the next bytes
    grant,         // a Grant
    revocation,    // the key of one
    confirmation,  // how many revocations have come, whose keys its sender has finished with
};

// Travels as immediate data.
struct PacketHeader {
    PacketKind kind;
    std::uint8_t reserved = 0;
    std::uint16_t buffers_read = 0; // of the receiver's remote buffers, wrapping round
};

// Memory of the other side's, with its key on each queue pair of the connection.
struct RemoteAddress {
    RemoteAddress operator+(std::uint64_t offset) const { return {address + offset, keys}; }

    std::uint64_t address = 0;
    std::array<std::uint32_t, most_rails> keys{};
};

struct RemoteBuffer {
    RemoteAddress memory;
    std::uint32_t size = 0;
    std::uint32_t stripes = 0; // that have a key for it
};

inline constexpr std::size_t largest_remote_buffer = 4_MiB;
inline constexpr std::size_t smallest_striped = 256_KiB;

// What follows a remote buffer has to be kept until that has been read. It costs no more than this.
inline constexpr std::size_t backlog_max = 1_MiB;

constexpr std::size_t backlog_cost(std::size_t packet)
{
    return packet + 2 * cache_line;
}

// Direct access to a region, for as long as the sentinel has its value.
struct Grant {
    std::uint64_t key;
    std::uint64_t base;
    std::uint64_t size;
    std::uint32_t may_read;
    std::uint32_t may_write;
    RemoteAddress memory;
    RemoteAddress sentinel;
    std::uint64_t sentinel_value;
};

inline constexpr std::size_t most_grants = 1024; // on one connection

// A packet that waits outside the registered buffers.
struct PacketCopy {
    PacketKind kind;
    std::vector<std::byte> body;
};

template <Packed Body>
Body body_as(Bytes packet)
{
    if (packet.size() != sizeof(Body))
        throw Error(EPROTO, "it sent a packet of ", packet.size(), " bytes, not ", sizeof(Body));
    return load<Body>(packet.data());
}

// The private data of librdmacm's request and reply.
struct CmPrivateData {
    CmTokens::Token token;
    std::uint8_t is_first; // of the queue pairs
};

} // namespace weft::verbs
