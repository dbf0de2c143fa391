// The frames that make up the byte stream between two endpoints, the same on every link.
//
// A frame is a header, whose first byte tells its type and size, then `body_size` bytes of
// payload. A position is a count of bytes from the start of the stream. It belongs to the pair of
// endpoints and not to a connection, so a stream can resume at any byte, on any link.
#pragma once

#include <algorithm>
#include <array>
#include <bit>
#include <cstdint>

#include "base/bytes.h"

namespace weft {

static_assert(std::endian::native == std::endian::little, "the wire is little-endian");

// Covers the handshake, the frames, the limits below and the layout of shared memory.
inline constexpr std::uint16_t wire_version = 14;

// Payloads up to this size are copied before their call returns.
inline constexpr std::size_t inject_size = 4_KiB;
// Those up to this size need no credit.
inline constexpr std::size_t credit_free_max = 256;

inline constexpr std::uint64_t max_message_size = INT64_MAX;

// The most ranges of remote memory that one operation names.
inline constexpr std::size_t range_limit = 8;

// A read of up to this size, and every atomic, is answered the moment it arrives. A longer read is
// answered with a loan of the region's own memory. No range of an atomic is longer.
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

// No sender has more credit than this, or keeps more copies for replay, however long its path.
inline constexpr std::size_t largest_path_window = 32_MiB;

using StreamPosition = std::uint64_t;

// A type that has no struct below is a FramePrefix alone.
enum class FrameType : std::uint8_t {
    message = 1,
    rts,
    fetch,
    chunk,
    fin,
    ack,
    closing,        // Answer each RTS and the match_query now.
    goodbye,        // The stream ends here.
    window_request, // I have begun my last batch of messages.
    window_update,  // A CountFrame: the size of the next batch.
    credit_recall,  // A CountFrame: return all credit above this many bytes.
    credit_return,  // A CountFrame: so many bytes of credit will not be used.
    match_query,    // Say `matched` once receives have taken all the messages before this.
    matched,
    padding,
    range,
    write,
    read,
    atomic,
    reply,
    denial,
    dimension,
    long_write,
    long_reply,
    revocation, // A DenialFrame that names a loan, in place of the next range that was fetched.
};

namespace frame_flag {
inline constexpr std::uint8_t tagged = 1 << 0;
inline constexpr std::uint8_t has_data = 1 << 1;
inline constexpr std::uint8_t wants_ack = 1 << 2;  // send an ACK as soon as the body is in
inline constexpr std::uint8_t on_match = 1 << 3;   // answer this RTS only for a matching receive
inline constexpr std::uint8_t uncredited = 1 << 3; // this inject has found no credit
inline constexpr std::uint8_t declined = 1 << 4;   // this FIN refuses the message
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

// How a link's bulk path can read memory of the peer's.
struct RemoteMemory {
    explicit operator bool() const { return address != 0; }

    std::uint64_t address;
    std::uint64_t key;
};

// A payload that stays with its sender until it is fetched. The body of the frame that holds this
// is its first part, the head, and may be empty. engine/bulk/records.h has the protocol.
struct LoanTicket {
    std::uint64_t size;
    RemoteMemory memory;
    std::uint32_t id;
    std::uint16_t lends_to_others; // so the sender would be slow to fill the stream
    std::uint16_t is_on_device = 0;
};

// Request to send: a message whose payload is lent. Its head spends credit.
struct RtsFrame {
    FramePrefix prefix;
    std::uint64_t tag;
    std::uint64_t data;
    LoanTicket loan{};
};

// Asks for a range of a loan through the stream. An empty one only says that the loan is taken.
struct FetchFrame {
    FramePrefix prefix;
    std::uint64_t offset;
    std::uint64_t size;
    std::uint32_t loan_id;
    std::uint32_t reserved = 0;
};

// The next part of the oldest such range. Other frames may come between two chunks.
struct ChunkFrame {
    FramePrefix prefix;
    std::uint64_t offset;
    std::uint32_t loan_id;
    std::uint32_t reserved = 0;
};

// Ends a loan: its borrower has all that it wants.
struct FinFrame {
    FramePrefix prefix;
    std::uint32_t loan_id;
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

// Means nothing. It moves what follows to a place from which a kernel can copy it faster.
struct PaddingFrame {
    FramePrefix prefix{FrameType::padding};
    std::array<std::uint64_t, 6> unused{};
};

// A run of bytes in one of the target's regions.
struct Range {
    std::uint64_t address;
    std::uint64_t size;
    std::uint64_t key;
};

// A write, a read and an atomic each name one range. One that needs more, and every long write,
// comes after a list of these instead.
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

// It has succeeded when its loan ends with no denial first.
struct LongWriteFrame {
    FramePrefix prefix;
    std::uint64_t data;
    std::uint32_t id;
    std::uint32_t reserved = 0;
    LoanTicket loan{};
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

// Its body is what an atomic or a short read has fetched.
struct ReplyFrame {
    FramePrefix prefix;
    std::uint32_t id;
    std::uint32_t reserved = 0;
};

struct LongReplyFrame {
    FramePrefix prefix;
    std::uint32_t id;
    std::uint32_t reserved = 0;
    LoanTicket loan{};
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
    device_fault,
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
    {FrameType::rts, sizeof(RtsFrame), true},
    {FrameType::fetch, sizeof(FetchFrame)},
    {FrameType::chunk, sizeof(ChunkFrame), true},
    {FrameType::fin, sizeof(FinFrame)},
    {FrameType::ack, sizeof(AckFrame)},
    {FrameType::closing},
    {FrameType::goodbye},
    {FrameType::window_request},
    {FrameType::window_update, sizeof(CountFrame)},
    {FrameType::credit_recall, sizeof(CountFrame)},
    {FrameType::credit_return, sizeof(CountFrame)},
    {FrameType::match_query},
    {FrameType::matched},
    {FrameType::padding, sizeof(PaddingFrame)},
    {FrameType::range, sizeof(RangeFrame)},
    {FrameType::write, sizeof(WriteFrame), true},
    {FrameType::read, sizeof(ReadFrame)},
    {FrameType::atomic, sizeof(AtomicFrame), true},
    {FrameType::reply, sizeof(ReplyFrame), true},
    {FrameType::denial, sizeof(DenialFrame)},
    {FrameType::dimension, sizeof(DimensionFrame)},
    {FrameType::long_write, sizeof(LongWriteFrame), true},
    {FrameType::long_reply, sizeof(LongReplyFrame), true},
    {FrameType::revocation, sizeof(DenialFrame)},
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
static_assert(std::ranges::max(frame_shapes, {}, &FrameShape::header_size).header_size ==
              largest_header);
static_assert(sizeof(MessageFrame) + small_copy_max == cache_line - 8,
              "a header and a small payload share a cache line with a link's own word");

} // namespace weft
