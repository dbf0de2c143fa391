// One RDMA read, write or atomic, from its start until its last stripe has finished.
#pragma once

#include "link/verbs/one_sided/mr_cache.h"

namespace weft::verbs {

// The peer's memory, and its key on each of the queue pairs that are to reach it.
struct Route {
    void add(QueuePair& qp, std::uint32_t key)
    {
        keys[stripes.count] = key;
        stripes.add(qp);
    }

    std::uint64_t address;
    Stripes stripes{};
    std::array<std::uint32_t, most_rails> keys{};
};

class RdmaOp {
public:
    // The most that goes through buffers at once.
    static constexpr std::size_t most_buffers = 4;
    static constexpr std::size_t largest_copy = most_buffers * packet_payload;
    static_assert(largest_copy == traits.copy_max);

    enum class Kind : std::uint8_t { read, write, atomic };
    enum class Start { started, no_room, not_registered };

    RdmaOp(Kind kind, const Route& route, std::size_t size)
        : kind_(kind), route_(route), size_(size)
    {}

    // One of these starts it. `batch` is for the first stripe, and the last two use no other.
    Start start_in_place(QueuePair::Batch& batch, MrCache::Use use, UserBuffer buffer,
                         MrCache& mr_cache, LinkCounters& counters);
    // `source` is for a write.
    Start start_through_buffers(QueuePair::Batch& batch, Cursor source, LinkCounters& counters);
    Start start_atomic(QueuePair::Batch& batch, const DirectAtomic& atomic);

    Kind kind() const { return kind_; }
    const Route& route() const { return route_; }
    std::size_t size() const { return size_; }
    // Whether a later write could pass it, and so has to wait.
    bool can_be_passed() const { return kind_ != Kind::write || ends_[0] != data_ends_[0]; }

    bool has_finished() const { return has_finished(ends_); }
    // The same, but for any flush.
    bool has_moved() const { return has_finished(data_ends_); }
    // For the oldest that has not: whether the peer has turned its key down.
    bool was_refused() const;
    // Of any MTU, so that it moves wholly or not at all.
    bool is_one_packet() const { return size_ <= 256; }

    // For one that has finished: hands over what it has fetched through buffers.
    void copy_result(Cursor to) const;

private:
    using Ends = std::array<RequestNumber, most_rails>;

    bool has_finished(const Ends& ends) const;
    bool needs_flush(const QueuePair& qp) const;
    bool has_room(std::size_t requests) const;
    void end_stripe(QueuePair::Batch& batch, std::size_t stripe);

    Kind kind_;
    Route route_;
    std::size_t size_;
    std::shared_ptr<Registration> registration_;
    std::array<BufferPtr, most_buffers> sinks_;
    Ends data_ends_{};
    Ends ends_{};
};

} // namespace weft::verbs
