// What flow control keeps for each peer. backlog.h and budget.h have the rules.
#pragma once

#include <algorithm>
#include <atomic>
#include <cstdint>

#include "base/bytes.h"

namespace weft {

// How many more messages, and writes with completion data, a sender may start.
struct SendWindow {
    static constexpr std::uint32_t least_batch = 1024;
    static constexpr std::uint32_t largest_batch = 8192;

    bool is_open() const { return left != 0 || next != 0; }
    // For a message that was counted and then not sent.
    void give_back()
    {
        std::atomic_signal_fence(std::memory_order_seq_cst); // or the old count is kept for this
        ++left;
    }

    std::int64_t left = least_batch;  // of the batch in use
    std::uint32_t next = least_batch; // 0 while it has been asked for
};

// The receiver's view of one sender's messages.
struct BacklogShare {
    void allow_overcommit(std::size_t more) { overcommit = bytes + more; }

    std::size_t bytes = 0;
    std::size_t overcommit = 0;
    std::uint64_t newest_kind = 0; // FI_MSG or FI_TAGGED
    std::uint32_t current_batch = 0;
    std::uint32_t next_batch = 0;
    unsigned untaken_reviews = 0; // since the application last took one
    unsigned idle_reviews = 0;    // of those, the ones in which it was waiting
};

// The receiver's view of one sender's credit for payload.
struct GrantedCredit {
    static constexpr std::size_t first_window = 128_KiB;
    static constexpr std::size_t largest_near_window = 2_MiB;

    // What is not granted is not on its way either, which on a long path costs throughput.
    bool is_low() const { return remaining + std::min(window / 2, largest_near_window) <= window; }
    void widen(std::size_t limit) { window = std::max(window, std::min(2 * window, limit)); }

    std::size_t remaining = 0;
    std::size_t window = first_window; // what a grant fills it up to
    bool is_in_use = false;            // since the budget last looked
    bool is_recalled = false;
};

// The lists that they keep of peers.
struct HeldBack;
struct Creditor;

} // namespace weft
