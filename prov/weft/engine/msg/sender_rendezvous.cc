// The sender's side of a rendezvous: it sends an RTS, waits for the CTS, and then streams the
// payload in chunks. receiver_rendezvous.cc has the other side.
#include "engine/msg/sender.h"

namespace weft {

void Sender::send_rts(Peer& peer, const SendRequest& request)
{
    const std::size_t size = request.payload.size;
    const bool needs_match = asks_for(request.flags, FI_MATCH_COMPLETE);
    auto copy = size <= inject_size ? std::make_unique_for_overwrite<std::byte[]>(size) : nullptr;
    peer.outbox.reserve(sizeof(RtsFrame) + sizeof(FramePrefix));
    send_ids_.reserve_one();

    Send& send = sends_.make(peer, request);
    send.id = send_ids_.add_to_free(send);
    if (copy) {
        const iovec piece{copy.get(), size};
        Cursor{request.payload}.read({copy.get(), size});
        send.payload = Buffer{{{&piece, 1}, size}};
        send.injected = std::move(copy);
    }
    const unsigned flags = envelope_flags(request.flags) | (needs_match ? frame_flag::on_match : 0);
    peer.outbox.append(bytes_of(
        RtsFrame{prefix_for(FrameType::rts, 0, flags), request.tag, request.data, size, send.id}));
    peer.sender.awaiting_cts_.push_back(send);
    peer.sender.rts_end = peer.outbox.end();
    if (needs_match && (request.flags & FI_FENCE)) {
        // The level holds for the earlier messages too, whose own sends may be long over.
        query_matches(peer);
        peer.sender.match_fence_ = &send;
    }
    peer.closing.sent_closing = false;
    ++rendezvous_count_;
    peer.count(Counter::rendezvous) += 1;
}

void Sender::on_cts(Peer& peer, const CtsFrame& cts)
{
    Send* send = send_ids_.find(cts.send_id);
    if (!send || &send->peer != &peer)
        throw Error(FI_EIO, "it sent a CTS for send ", cts.send_id, ", which awaits none");
    if (cts.size > send->payload.size())
        throw Error(FI_EIO, "its CTS asks for ", cts.size, " bytes of ", send->payload.size());

    const bool is_declined = cts.prefix.flags & frame_flag::declined;
    if (is_declined)
        fail(peer, *send, FI_ESHUTDOWN, "it closed its endpoint before taking the message");
    else
        reporter_.queue().make_room();

    send_ids_.remove(send->id);
    peer.sender.awaiting_cts_.remove(*send);
    if (is_declined || cts.size == 0) {
        --rendezvous_count_;
        is_declined ? destroy(*send) : complete(*send);
    } else {
        send->unwritten = Cursor{send->payload.view()};
        send->unwritten.limit_to(cts.size);
        send->receive_id = cts.receive_id;
        peer.sender.streaming_.push_back(*send);
    }
    ready_list_.add_urgent(peer);
}

void Sender::write_chunks(Peer& peer)
{
    SenderState& state = peer.sender;
    while (state.is_streaming() &&
           peer.outbox.unsent_before(state.chunks_end_) < peer.link.chunk_size) {
        Send& send = state.streaming_.first();
        Cursor body = send.unwritten;
        body.limit_to(peer.link.chunk_size);
        const std::size_t size = body.remaining();
        const bool is_last = size == send.unwritten.remaining();
        const bool wants_ack = is_last && (waits_for_peer(send.flags) || !peer.link.is_lossless);

        const auto prefix =
            prefix_for(FrameType::chunk, size, wants_ack ? frame_flag::wants_ack : 0);
        peer.outbox.append_borrowing(bytes_of(ChunkFrame{prefix, send.offset, send.receive_id}),
                                     body);
        state.chunks_end_ = peer.outbox.end();
        send.unwritten.skip(size);
        send.offset += size;
        if (is_last) {
            state.streaming_.remove(send);
            --rendezvous_count_;
            await(send, wants_ack);
        }
    }
}

} // namespace weft
