// How one direction of a stream is spread over several connections, its subflows.
//
// Subflows carry nothing but the stream's bytes. One more connection, the map, lists the stripes in
// the stream's order, so the reader takes each from its subflow straight into place.
//
// The stream starts out *plain*: all of it is on the primary subflow, and none is in the map. The
// first stripe ends that, at its position. The reader answers it on the map with a receipt, and
// until then the writer leaves the primary alone. An empty stripe makes the stream plain again.
#pragma once

#include "wire/frame.h"

namespace weft {

// The writer numbers them, and uses no number twice on one connection.
enum class SubflowId : std::uint32_t { primary = 0 };

// In use at one time in one direction, the primary included.
inline constexpr unsigned most_subflows = 16;

struct Stripe {
    StreamPosition position;
    std::uint32_t size;
    SubflowId subflow;
};

inline constexpr std::byte stripe_receipt{'r'};

// What a join says of its socket, in the place of a link's address.
struct JoinTicket {
    enum class Use : std::uint32_t {
        map,
        subflow,
        probe, // It only shows that the peer can be reached this way.
    };

    Use use;
    SubflowId subflow{};
};

} // namespace weft
