// All that the engine needs to know about a link.
#pragma once

#include "base/bytes.h"

namespace weft {

struct LinkTraits {
    // Bytes that it has taken cannot be lost, so none is kept for replay.
    bool is_lossless = false;
    // A payload above both this and `inject_size` is sent out of the application's buffer.
    std::size_t copy_max = 0;
    // A longer payload waits for its receive.
    std::size_t eager_max = 0;
    // The most that one long message holds up the messages behind it.
    std::size_t chunk_size = 0;
    // A longer write or reply is lent, and not sent whole.
    std::size_t push_max = 1_MiB;
    // What goes unasked of a payload that is lent, to cover the round trip.
    std::size_t head_max = 0;
    // A message up to this size that follows no other goes out of the application's buffer, and is
    // then copied for replay. Its receiver need not put an ACK ahead of the reply.
    std::size_t late_copy_max = 0;
    // If it can lose bytes, the peer keeps them until it hears of them. It hears this often.
    std::size_t ack_interval = 8_KiB;
    // Until so many frames have come, such an ACK waits for output to travel with, or a pause.
    std::uint32_t frames_per_ack = 0;
    bool copies_in_kernel = false;
    // An adapter carries out the reads of its bulk path.
    bool offloads_reads = false;
    // Once it is full, it has room again only when the peer's process has run.
    bool has_credits = false;
};

} // namespace weft
