// The frames that make up the byte stream between two endpoints, the same on every link.
//
// A frame is a header, whose first byte tells its type and size, then `body_size` bytes of
// payload. A position is a count of bytes from the start of the stream. It belongs to the pair of
// endpoints and not to a connection, so a stream can resume at any byte, on any link.
#pragma once

#include <array>
#include <bit>
#include <cstdint>

#include "base/bytes.h"

namespace weft {

static_assert(std::endian::native == std::endian::little, "the wire is little-endian");

// Covers the handshake, the frames, the limits below and the layout of shared memory.
inline constexpr std::uint16_t wire_version = 10;

// Payloads up to this size travel with their header and need no credit.
inline constexpr std::size_t inject_size = 256;

inline constexpr std::uint64_t max_message_size = INT64_MAX;

// The most ranges of remote memory that one operation names.
inline constexpr std::size_t range_limit = 8;

// A read of up to this size, and every atomic, is answered the moment it arrives. A longer read is
// answered from the region itself, as fast as the link takes it. No range of an atomic is longer.
inline constexpr std::size_t snapshot_max = 16_KiB;

// The replies that an initiator is waiting for cost no more than this, which bounds what their
// target has to keep.
inline constexpr std::size_t reply_window = 512_KiB;

// The same for its writes and other requests that need no reply, since each may need a denial.
inline constexpr std::size_t most_updates = 8192;

inline constexpr std::size_t long_read_cost = 1_KiB;

constexpr std::size_t snapshot_cost(std::size_t size)
{
    return size + cache_line;
}

using StreamPosition = std::uint64_t;

// A type that has no struct below is a FramePrefix alone.
enum class FrameType : std::uint8_t {
    message = 1,
    rts,
    cts,
    chunk,
    ack,
    closing,        // Answer each RTS and the match_query now.
    goodbye,        // The stream ends here.
    window_request, // I have begun my last batch of messages.
    window_update,  // A CountFrame: the size of the next batch.
    credit_recall,  // A CountFrame: return all credit above this many bytes.
    credit_return,  // A CountFrame: so many bytes of credit will not be used.
    match_query,    // Say `matched` once receives have taken all the messages before this.
    matched,
    range,
    write,
    read,
    atomic,
    reply,
    denial,
    dimension,
};

namespace frame_flag {
inline constexpr std::uint8_t tagged = 1 << 0;
inline constexpr std::uint8_t has_data = 1 << 1;
inline constexpr std::uint8_t wants_ack = 1 << 2;  // send an ACK as soon as the body is in
inline constexpr std::uint8_t on_match = 1 << 3;   // answer this RTS only for a matching receive
inline constexpr std::uint8_t declined = 1 << 4;   // this CTS refuses the message
inline constexpr std::uint8_t fetches = 1 << 5;    // this atomic wants a reply
inline constexpr std::uint8_t collective = 1 << 6; // this message is not the application's
inline constexpr std::uint8_t uncounted = 1 << 7;  // this message only keeps a group going
} // namespace frame_flag

struct FramePrefix {
    FrameType type;
    std::uint8_t flags = 0;
    std::uint16_t reserved = 0; // must be 0
    std::uint32_t body_size = 0;
};

constexpr FramePrefix prefix_for(FrameType type, std::size_t body_size, unsigned flags = 0)
{
    return {type, static_cast<std::uint8_t>(flags), 0, static_cast<std::uint32_t>(body_size)};
}

// An eager message: its payload is the body.
struct MessageFrame {
    FramePrefix prefix;
    std::uint64_t tag;
    std::uint64_t data;
};

// Request to send: a message whose payload stays with the sender until a CTS asks for it.
struct RtsFrame {
    FramePrefix prefix;
    std::uint64_t tag;
    std::uint64_t data;
    std::uint64_t size;
    std::uint32_t send_id;
    std::uint32_t reserved = 0;
};

// Clear to send: the one answer to an RTS. It asks for the first `size` bytes.
struct CtsFrame {
    FramePrefix prefix;
    std::uint64_t size;
    std::uint32_t send_id;
    std::uint32_t receive_id;
};

// The next part of what a CTS has asked for. Other frames may come between two chunks.
struct ChunkFrame {
    FramePrefix prefix;
    std::uint64_t offset;
    std::uint32_t receive_id;
    std::uint32_t reserved = 0;
};

// Acknowledges the opposite stream, and grants credit for more bytes of eager payload.
struct AckFrame {
    FramePrefix prefix;
    StreamPosition processed;
    std::uint64_t credit;
};

struct CountFrame {
    FramePrefix prefix;
    std::uint64_t count;
};

// A run of bytes in one of the target's regions.
struct Range {
    std::uint64_t address;
    std::uint64_t size;
    std::uint64_t key;
};

// The three requests below each name one range. One that needs more, or a body too long for
// `body_size`, comes after a list of these instead.
struct RangeFrame {
    FramePrefix prefix;
    Range range;
};

// A write or a read may have one listed range and then these, outermost first. It then takes only
// the bytes of that layout, which spans the range. The last is a run of bytes, with a stride of 1.
struct DimensionFrame {
    FramePrefix prefix;
    std::uint64_t count;
    std::int64_t stride;
};

// Its body is as long as its ranges. It has succeeded when an ACK covers it with no denial first.
struct WriteFrame {
    FramePrefix prefix;
    std::uint64_t address;
    std::uint64_t key;
    std::uint64_t data;
    std::uint32_t id;
    std::uint32_t reserved = 0;
};

struct ReadFrame {
    FramePrefix prefix;
    Range range;
    std::uint32_t id;
    std::uint32_t reserved = 0;
};

// Its body is the operands, then any compares. It ends as a read does if it fetches, and otherwise
// as a write does.
struct AtomicFrame {
    FramePrefix prefix;
    std::uint64_t address;
    std::uint64_t key;
    std::uint64_t data;
    std::uint32_t id;
    std::uint16_t size; // of its one range
    std::uint8_t datatype;
    std::uint8_t op;
};

// Its body is the next part of what was read or fetched.
struct ReplyFrame {
    FramePrefix prefix;
    std::uint32_t id;
    std::uint32_t reserved = 0;
};

enum class Denial : std::uint32_t {
    none,
    unknown_key,
    out_of_range,
    not_readable,
    not_writable,
    misaligned,
    region_closed,
    not_a_target,
    no_queue,
    endpoint_closed,
    scattered,
    interrupted,
};

// Ends a request in failure. `range` is the one that was at fault.
struct DenialFrame {
    FramePrefix prefix;
    Range range;
    std::uint32_t id;
    Denial cause;
};

inline constexpr std::size_t largest_header = sizeof(RtsFrame);

struct FrameShape {
    FrameType type;
    std::uint8_t header_size = sizeof(FramePrefix);
    bool may_have_body = false;
};

inline constexpr auto frame_shapes = std::to_array<FrameShape>({
    {FrameType::message, sizeof(MessageFrame), true},
    {FrameType::rts, sizeof(RtsFrame)},
    {FrameType::cts, sizeof(CtsFrame)},
    {FrameType::chunk, sizeof(ChunkFrame), true},
    {FrameType::ack, sizeof(AckFrame)},
    {FrameType::closing},
    {FrameType::goodbye},
    {FrameType::window_request},
    {FrameType::window_update, sizeof(CountFrame)},
    {FrameType::credit_recall, sizeof(CountFrame)},
    {FrameType::credit_return, sizeof(CountFrame)},
    {FrameType::match_query},
    {FrameType::matched},
    {FrameType::range, sizeof(RangeFrame)},
    {FrameType::write, sizeof(WriteFrame), true},
    {FrameType::read, sizeof(ReadFrame)},
    {FrameType::atomic, sizeof(AtomicFrame), true},
    {FrameType::reply, sizeof(ReplyFrame), true},
    {FrameType::denial, sizeof(DenialFrame)},
    {FrameType::dimension, sizeof(DimensionFrame)},
});

// Null for a type that does not exist, or whose row is out of order.
constexpr const FrameShape* shape_of(FrameType type)
{
    const std::size_t row = static_cast<std::size_t>(type) - 1;
    return row < frame_shapes.size() && frame_shapes[row].type == type ? &frame_shapes[row]
                                                                       : nullptr;
}

inline constexpr std::size_t request_size = sizeof(WriteFrame);
static_assert(sizeof(ReadFrame) == request_size && sizeof(AtomicFrame) == request_size);
static_assert(request_size <= largest_header && sizeof(DenialFrame) <= largest_header);
static_assert(sizeof(MessageFrame) + small_copy_max == cache_line - 8,
              "a header and a small payload share a cache line with a link's own word");

} // namespace weft
