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

// What the two ends of those connections show each other. It is good for one weft connection.
struct CmTokens {
    using Token = std::array<std::byte, 16>;

    Token request;
    Token reply;
};

// The same at both ends. 0 is the shallow one with which a connection starts, and the deep one on
// the rails in place N is N + 1.
using QpId = std::uint8_t;
inline constexpr std::size_t most_qps = 1 + most_rails;

enum class QpRole : std::uint8_t {
    starter, // carries the stream at first
    main,    // is deep, and on the same rails; the stream moves to it
    stripe,  // is deep, and carries only its share of large transfers
};

// The private data of librdmacm's request and reply. InfiniBand has room for no more.
struct CmPrivateData {
    CmTokens::Token token;
    // Its sender's ControlPage, and its starter's word there.
    std::uint64_t readable_address;
    std::uint64_t suspension_address;
    std::uint64_t suspension_base;
    std::uint32_t readable_key;
    std::uint32_t suspension_key;
    std::uint32_t credits;
    QpRole role;
    std::uint8_t is_relaxed; // The adapter may reorder writes to any memory.
    std::uint16_t reserved = 0;
};
static_assert(sizeof(CmPrivateData) == 56);

inline constexpr LinkTraits traits{.is_lossless = false,
                                   .copy_max = 32_KiB,
                                   .eager_max = 256_KiB,
                                   .chunk_size = 256_KiB,
                                   .push_max = 32_KiB,
                                   .frames_per_ack = 8,
                                   .offloads_reads = true,
                                   .has_credits = true};

// A payload of 8 KiB fits with its frame and an ACK.
inline constexpr std::size_t packet_payload = 8_KiB;
inline constexpr std::size_t packet_size = packet_payload + 2 * cache_line;
inline constexpr std::size_t smallest_striped = 256_KiB;
inline constexpr std::size_t most_reads_in_flight = 16; // on one queue pair
inline constexpr std::size_t longest_range = 4_MiB;     // of a loan, in one read

enum class PacketKind : std::uint8_t {
    credit,       // empty; also the first packet that each side sends
    stream,       // the next bytes
    windows,      // a WindowList
    grant,        // a Grant
    revocation,   // the key of one
    confirmation, // how many revocations have come, whose keys its sender has finished with
    resumption,   // the last suspension, which is over; see Grants
    widen,        // empty; asks the side that makes queue pairs for the deep ones
    moved,        // empty; all further packets but credits come on the main queue pair
};

// Travels as immediate data. iWARP has none, so there it starts the packet.
struct PacketHeader {
    PacketKind kind;
    std::uint8_t is_starved = 0; // Its sender has run out of credit.
    std::uint16_t credits = 0;   // for more packets on this queue pair
};

// The key in a loan's RemoteMemory.
struct LoanKey {
    static constexpr QpId listed = 0xff;
    // Tells the connection, since an RTS can outlast that.
    using Epoch = std::array<std::byte, 3>;

    std::uint32_t key; // of its one window, or the serial number of its WindowList
    QpId qp;           // to which that window is bound, or `listed`
    Epoch epoch;
};

// The windows of a loan that needs several. It is sent once they have all been bound.
struct WindowList {
    // mlx5 binds at most 2 GiB. A window reaches `longest_range` into the next span.
    static constexpr std::size_t span_size = 1024_MiB;
    static constexpr std::size_t most_spans = 32;
    // It replaces the list whose serial number has the same remainder by this.
    static constexpr std::uint32_t slots = 256;

    std::uint64_t address;
    std::uint32_t serial;
    std::uint16_t spans;
    std::uint16_t stripes;
    std::array<QpId, most_rails> qps;
    std::uint32_t reserved;
    std::array<std::array<std::uint32_t, most_rails>, most_spans> keys;
};

// Direct access to a region.
struct Grant {
    std::uint64_t key;
    std::uint64_t base;
    std::uint64_t size;
    std::uint64_t address;                      // by which adapters know its first byte
    std::array<std::uint32_t, most_rails> keys; // by place
    std::uint8_t places;                        // a bit for each that has a key
    std::uint8_t may_read;
    std::uint8_t may_write;
    std::uint8_t takes_atomics;
    std::uint32_t reserved = 0;
};

inline constexpr std::size_t most_grants = 1024; // on one connection

template <Packed Body>
Body body_as(Bytes packet)
{
    if (packet.size() != sizeof(Body))
        throw Error(EPROTO, "it sent a packet of ", packet.size(), " bytes, not ", sizeof(Body));
    return load<Body>(packet.data());
}

} // namespace weft::verbs
