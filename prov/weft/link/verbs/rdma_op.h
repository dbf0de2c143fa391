// One RDMA read or write, from its start until its last stripe has finished.
#pragma once

#include "link/verbs/mr_cache.h"

namespace weft::verbs {

class RdmaOp {
public:
    // The most that goes through buffers at once.
    static constexpr std::size_t most_buffers = 4;
    static constexpr std::size_t largest_copy = most_buffers * packet_size;

    enum class Start { started, no_room, not_registered };

    // With `wants_sentinel`, each queue pair reads the word at `sentinel` after its part.
    RdmaOp(QueuePairSet& qps, ibv_wr_opcode direction, const RemoteAddress& remote,
           const RemoteAddress& sentinel = {}, bool wants_sentinel = false)
        : qps_(qps), direction_(direction), remote_(remote), sentinel_(sentinel),
          wants_sentinel_(wants_sentinel)
    {}

    // One of these, until it has started.
    Start start_in_place(Bytes memory, MrCache& mr_cache, std::size_t stripes);
    // `source` is for a write.
    Start start_through_buffers(std::size_t size, Cursor source = {});

    bool is_read() const { return direction_ == IBV_WR_RDMA_READ; }
    bool is_in_place() const { return registration_ != nullptr; }
    bool is_striped() const { return stripes_ > 1; }
    std::size_t size() const { return size_; }
    Extent memory() const { return memory_; } // if it is in place

    bool has_finished() const { return has_finished(ends_); }
    // The same, but for its sentinel.
    bool has_moved() const { return has_finished(data_ends_); }
    // For the oldest that has not: whether the peer has turned its key down.
    bool was_refused() const;
    // Of any MTU, so that it moves wholly or not at all.
    bool is_one_packet() const { return size_ <= 256; }

    // For one that has started: reads the sentinel late, or again. Needs room on every queue pair.
    bool try_read_sentinel();
    bool reads_sentinel() const { return sentinel_buffers_[0] != nullptr; }
    // The sentinel was read no sooner.
    Instant sentinel_asked_at() const { return sentinel_asked_at_; }

    // The rest is for one that has finished.
    template <class Visit>
    void for_each_buffered(Visit visit) const
    {
        for (std::size_t at = 0; at < size_ && buffers_[0]; at += packet_size)
            visit(Bytes{buffers_[at / packet_size]->data, std::min(packet_size, size_ - at)});
    }
    // The lowest and the highest value that a queue pair has seen.
    std::pair<std::uint64_t, std::uint64_t> sentinel_values() const;

private:
    using Ends = std::array<RequestNumber, most_rails>;

    bool has_finished(const Ends& ends) const;
    bool has_room(std::size_t stripes, std::size_t requests, std::size_t buffers) const;
    void end_stripe(QueuePair::Batch& batch, std::size_t qp);

    QueuePairSet& qps_;
    ibv_wr_opcode direction_;
    RemoteAddress remote_;
    RemoteAddress sentinel_;
    bool wants_sentinel_;
    std::size_t size_ = 0;
    std::size_t stripes_ = 0;
    Extent memory_;
    std::shared_ptr<Registration> registration_;
    std::array<BufferPtr, most_buffers> buffers_;
    std::array<BufferPtr, most_rails> sentinel_buffers_;
    Instant sentinel_asked_at_;
    Ends data_ends_{};
    Ends ends_{};
};

} // namespace weft::verbs
