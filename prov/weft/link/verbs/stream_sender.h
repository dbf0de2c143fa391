// The outgoing half of a connection: cuts the stream into packets and remote buffers.
#pragma once

#include "link/verbs/mr_cache.h"

namespace weft::verbs {

class StreamSender {
public:
    using Predicate = std::function<bool(Extent buffer)>;

    // The active side of the handshake sends first, since it is the last to learn that it may.
    StreamSender(QueuePairSet& qps, MrCache& mr_cache, bool is_active)
        : qps_(qps), mr_cache_(mr_cache), sends_first_(is_active), owes_ack_(is_active)
    {}

    // As Connection has them.
    std::size_t write(BufferView bytes, bool is_awaited);
    bool is_delivered() const;

    // A control packet is no part of the stream. It goes ahead of all that is still unwritten.
    void queue_control(PacketKind kind, Bytes body);
    bool has_control() const { return !control_.empty(); }

    // A buffer of the peer's has been read. Any packet says so, and flush() makes sure of one.
    void on_buffer_read();
    // Returns whether nothing is left.
    bool flush();

    // Releases the buffers that the peer has read. Throws if it claims too many.
    void release_read_buffers();
    bool has_advertised(const Predicate& matches) const;
    // Drops the keys of such buffers. The peer is refused if it has yet to finish reading them.
    void revoke_buffers(const Predicate& matches);
    bool has_revoked_buffers() const;
    // Once the queue pairs have halted. They still count as undelivered.
    void drop_buffers() { advertised_.clear(); }

private:
    struct Advertised {
        std::shared_ptr<Registration> registration; // null once its key is revoked
        std::size_t size;
        std::uint64_t cost_before; // of the packets up to it
    };
    enum class Outcome { advertised, later, refused };

    bool may_send(std::size_t size) const;
    bool fits_backlog(std::size_t size) const;
    void send(QueuePair::Batch& batch, PacketKind kind, Cursor& from, std::size_t size);
    void send(QueuePair::Batch& batch, PacketKind kind, Bytes body);
    bool send_control(QueuePair::Batch& batch);
    std::size_t copy(QueuePair::Batch& batch, BufferView bytes);
    Outcome advertise(QueuePair::Batch& batch, Bytes memory);
    bool is_zero_copy(const iovec& piece) const;

    QueuePairSet& qps_;
    MrCache& mr_cache_;
    bool sends_first_;
    bool owes_ack_;
    std::uint16_t buffers_read_ = 0;     // of the peer's
    std::uint16_t buffers_released_ = 0; // of this side's
    std::list<Advertised> advertised_;
    std::size_t advertised_bytes_ = 0;
    std::uint64_t cost_ = 0;
    Extent refused_; // what is being copied, since it could not be registered
    std::list<PacketCopy> control_;
    RequestNumber stream_end_ = 0;
};

} // namespace weft::verbs
