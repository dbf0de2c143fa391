// All that the engine needs to know about a link.
#pragma once

#include <cstddef>

namespace weft {

struct LinkTraits {
    // Bytes that it has taken cannot be lost, so none is kept for replay.
    bool is_lossless = false;
    // A longer payload is sent out of the application's buffer.
    std::size_t copy_max = 0;
    // A longer payload waits for its receive.
    std::size_t eager_max = 0;
    // The most that one long message holds up the messages behind it.
    std::size_t chunk_size = 0;
};

} // namespace weft
