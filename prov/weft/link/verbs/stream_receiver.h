// The incoming half of a connection: puts packets and remote buffers back together as the stream.
//
// Packets behind a remote buffer are copied aside while that is read. If they stayed in receive
// buffers, two peers could each wait for a read that is queued behind a packet for which the other
// has no room.
//
// The peer may refuse a read, which ends the connection. So none starts beside a direct write.
//
// The body of a write is read into place only while neither side may refuse anything, since such a
// read cannot be repeated.
#pragma once

#include "link/link.h"
#include "link/verbs/direct_accesses.h"
#include "link/verbs/stream_sender.h"

namespace weft::verbs {

// Its calls throw if the peer breaks the protocol.
class StreamReceiver {
public:
    StreamReceiver(QueuePairSet& qps, MrCache& mr_cache, StreamSender& sender,
                   const DirectAccesses& direct, Sink& sink, Peer& peer)
        : qps_(qps), mr_cache_(mr_cache), sender_(sender), direct_(direct), sink_(sink), peer_(peer)
    {}

    // A packet of the stream, or a remote buffer.
    void take(PacketKind kind, Bytes body);
    // Goes on once a read has finished, or there may be room for one. Returns whether one has.
    bool advance();

    bool has_remote_buffer() const { return remote_.size > 0; }
    bool has_write() const { return has_remote_buffer() && sink_.is_written_by(peer_); }
    bool awaits_room() const { return has_remote_buffer() && !rdma_op_; }
    // Whether bytes may have landed of which the sink has not been told.
    bool is_placing() const { return rdma_op_ && rdma_op_->is_in_place(); }
    // Whether more of them may.
    bool is_filling() const { return is_placing() && !rdma_op_->has_finished(); }
    bool is_filling(Extent memory) const
    {
        return is_filling() && rdma_op_->memory().overlaps(memory);
    }

private:
    void process(PacketKind kind, Bytes body);
    void start_reading();
    void finish_reading();

    QueuePairSet& qps_;
    MrCache& mr_cache_;
    StreamSender& sender_;
    const DirectAccesses& direct_;
    Sink& sink_;
    Peer& peer_;
    RemoteBuffer remote_; // what is left of it
    bool must_copy_ = false;
    std::unique_ptr<RdmaOp> rdma_op_;
    std::list<PacketCopy> backlog_;
    std::size_t backlog_cost_ = 0;
};

} // namespace weft::verbs
