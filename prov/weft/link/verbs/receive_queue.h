// A receive queue and the buffers in it: a rail's shared one, or that of a single queue pair.
#pragma once

#include "link/verbs/buffers.h"

namespace weft::verbs {

class ReceiveQueue : NonMovable {
public:
    // Both throw if it cannot be made. A shared one can grow to `capacity`.
    ReceiveQueue(const ProtectionDomain& domain, std::size_t capacity);
    ReceiveQueue(const ProtectionDomain& domain, ibv_qp& queue_pair);

    // Null unless it is shared.
    ibv_srq* shared() const { return shared_.get(); }

    // Null for the completion of a send.
    static BufferPtr take(const ibv_wc& completion);

    // ---- The buffers that stand behind credits.

    // What each queue pair on a shared queue starts with.
    std::uint32_t first_window() const;
    // For such a window. A shared queue grows for each busy peer, but only once for all the quiet
    // ones. Any other grows, or throws.
    void promise(std::size_t count, bool is_busy);
    // For a wider one. Returns false if there is no room.
    bool try_promise_more(std::size_t count);
    void take_back(std::size_t first, std::size_t more);

    // Posts the buffers that have come back, but unless `is_idle` only when they make a batch or a
    // promise needs them. Throws if the adapter refuses.
    void replenish(bool is_idle)
    {
        if (buffers_.available() > (is_idle ? 0 : spare_)) [[unlikely]]
            post_available();
    }

    // A queue pair may have taken a buffer with it, without a completion.
    void on_queue_pair_destroyed() { ++possible_losses_; }

private:
    // A send's id is its number, which never has this bit. A receive's is its buffer, with the bit.
    static constexpr std::uint64_t receive_mark = 1ULL << 63;
    static constexpr std::size_t batch = 16;

    void grow(std::size_t count);
    bool try_cover(std::size_t more);
    void cover_quiet_peers();
    void review_spare();
    void post_available();
    void replace_lost();

    BufferPool buffers_;
    Handle<ibv_srq, ibv_destroy_srq> shared_;
    ibv_qp* queue_pair_ = nullptr;
    std::size_t capacity_ = 0;
    std::size_t depth_ = 0;
    std::size_t promised_ = 0;
    std::size_t promised_more_ = 0; // of those
    std::size_t spare_ = 0;         // may wait for a batch
    List<PacketBuffer> posted_;     // oldest first
    std::size_t posted_count_ = 0;
    std::uint64_t completions_ = 0;
    std::size_t possible_losses_ = 0;
};

} // namespace weft::verbs
