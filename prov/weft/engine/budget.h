// The bound on unexpected payload, and the credit that senders get from it.
//
// Every byte of the budget is free, or granted to one peer, or spent on one message. Grants stop at
// half of the budget, so that idle peers cannot hoard it all: a sender that has no credit offers
// its message, and the receiver pulls it out of the other half.
#pragma once

#include <algorithm>

#include "base/bytes.h"

namespace weft {

// The receiver's view of one sender's credit.
struct Allowance {
    static constexpr std::size_t largest_window = 2_MiB;

    std::size_t remaining = 0;
    std::size_t window = 128_KiB; // what a grant fills it up to

    void widen() { window = std::min(2 * window, largest_window); }
};

class Budget {
public:
    explicit Budget(std::size_t total) : total_(total), free_(total) {}

    std::size_t total() const { return total_; }
    std::size_t free() const { return free_; }

    // `size` must be free.
    void spend(std::size_t size) { free_ -= size; }
    void refund(std::size_t size) { free_ += size; }

    // Returns the credit to tell the peer of, which is 0 while it has enough or none is spare.
    std::size_t top_up(Allowance& allowance)
    {
        if (allowance.remaining > allowance.window / 2 || free_ <= total_ / 2)
            return 0;
        const std::size_t share = (free_ - total_ / 2) / 4;
        const std::size_t grant = std::min(allowance.window - allowance.remaining, share);
        if (grant < 4_KiB)
            return 0;
        free_ -= grant;
        allowance.remaining += grant;
        return grant;
    }

private:
    std::size_t total_;
    std::size_t free_;
};

} // namespace weft
