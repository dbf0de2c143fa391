// The outgoing half of a connection: cuts the stream into packets, puts control packets between
// them, and moves both to the main queue pair once that is open.
#pragma once

#include "link/verbs/queue_pair_set.h"
#include "wire/frame.h"

namespace weft::verbs {

class PacketSender {
public:
    // The active side of the handshake sends first, since it is the last to learn that it may.
    PacketSender(QueuePairSet& qps, bool is_active) : qps_(qps), owes_first_packet_(is_active) {}

    // For a batch of QueuePairSet::sending(), and the bytes at `start` of the stream. Returns how
    // many it has taken.
    std::size_t write(QueuePair::Batch& batch, StreamPosition start, BufferView bytes,
                      bool is_awaited);
    // How much of the stream the peer's adapter has. It may stand still short of an awaited write.
    StreamPosition delivered();
    bool is_delivered() const { return sent_.position == 0 || has_reached(sent_); }

    // A control packet goes ahead of all of the stream that is still unwritten.
    void queue_control(PacketKind kind, Bytes body = {});
    bool has_control(PacketKind kind) const
    {
        return std::ranges::count(control_, kind, &ControlPacket::kind) > 0;
    }

    // Whether flush() has anything to do.
    bool has_due() const
    {
        return owes_confirmation_ || owes_first_packet_ || !control_.empty() ||
               (qps_.successor() && !is_moving_);
    }
    // For the same kind of batch. Returns false if something is waiting for room, not for credit.
    bool flush(QueuePair::Batch& batch);
    // Between two batches.
    void follow_successor();

private:
    struct ControlPacket {
        PacketKind kind;
        std::vector<std::byte> body;
    };
    // The stream is delivered up to `position` once the request has finished.
    struct Mark {
        StreamPosition position = 0;
        RequestNumber request = 0;
    };
    static constexpr RequestNumber unconfirmed = UINT64_MAX;

    bool has_reached(Mark mark) const { return qps_.sending().has_finished(mark.request); }
    bool is_clear(QueuePair::Batch& batch);
    bool may_send(std::size_t size) const { return qps_.sending().may_send(size); }
    void mark_end(QueuePair::Batch& batch, bool is_awaited);
    void confirm(QueuePair::Batch& batch);

    QueuePairSet& qps_;
    bool owes_first_packet_;
    bool owes_confirmation_ = false;
    bool is_moving_ = false; // to the successor
    std::list<ControlPacket> control_;
    Mark sent_;
    Mark awaited_; // an earlier one, so that a steady stream has completions too
    StreamPosition delivered_ = 0;
};

} // namespace weft::verbs
