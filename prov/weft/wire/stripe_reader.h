// Follows a peer's map, and says where the next bytes of its stream are. It does no I/O, and trusts
// nothing in the map. wire/stripe.h has the protocol.
#pragma once

#include <optional>
#include <utility>

#include "wire/stripe.h"

namespace weft {

class StripeReader {
public:
    struct Source {
        // Otherwise the stream is plain, and only the map can tell that it has ceased to be.
        bool is_bounded() const { return most != SIZE_MAX; }

        SubflowId subflow;
        std::size_t most;
    };

    explicit StripeReader(StreamPosition position) : position_(position) {}

    // Empty if more of the map is needed first. Throws if the map makes no sense.
    std::optional<Source> next();
    // Follows a read from that source.
    void on_read(std::size_t size)
    {
        position_ += size;
        stripe_.most -= is_plain_ ? 0 : size;
    }
    // Follows next(). Returns whether a receipt is due.
    bool take_receipt() { return std::exchange(owes_receipt_, false); }

    // For more of the map, while next() gives nothing that is bounded.
    MutableBytes room();
    void on_map_read(std::size_t size) { filled_ += size; }
    // Whether the map could end here, and leave nothing unsaid.
    bool is_at_rest() const { return is_plain_ && used_ == filled_; }

private:
    StreamPosition position_;
    Source stripe_{SubflowId::primary, 0}; // what is left of it
    bool is_plain_ = true;
    bool owes_receipt_ = false;
    std::size_t used_ = 0;
    std::size_t filled_ = 0;
    std::array<std::byte, 64 * sizeof(Stripe)> map_{};
};

} // namespace weft
