// A rail's shared receive queue, and the buffers in it.
#pragma once

#include "link/verbs/buffers.h"

namespace weft::verbs {

class ReceiveQueue {
public:
    // Throws if it cannot be made.
    ReceiveQueue(ibv_pd& domain, std::size_t depth);

    ibv_srq* get() const { return queue_.get(); }

    // Null for the completion of a send.
    BufferPtr take(const ibv_wc& completion);

    // Posts the buffers that have come back, but unless `is_idle` only in whole batches. Throws if
    // the adapter refuses.
    void replenish(bool is_idle)
    {
        if (buffers_.available() >= (is_idle ? 1 : batch)) [[unlikely]]
            post_available();
    }

    // A queue pair may have taken a buffer with it, without a completion.
    void on_queue_pair_destroyed() { ++possible_losses_; }

private:
    // A send's id is its number, which never has this bit. A receive's is its buffer, with the bit.
    static constexpr std::uint64_t receive_mark = 1ULL << 63;
    static constexpr std::size_t batch = 16;

    void post_available();
    void replace_lost();

    std::size_t depth_;
    BufferPool buffers_;
    Handle<ibv_srq, ibv_destroy_srq> queue_;
    List<PacketBuffer> posted_; // oldest first
    std::size_t posted_count_ = 0;
    std::uint64_t completions_ = 0;
    std::size_t possible_losses_ = 0;
};

} // namespace weft::verbs
