// The sender's side of a rendezvous: it lends the payload with an RTS, and completes the send at
// the FIN. receiver_rendezvous.cc has the other side.
#include "engine/msg/sender.h"

namespace weft {
namespace {

// It fills the link until the receiver's answer is back, unless other payloads do that. Half of the
// credit is left for the messages that follow, and few sizes let the receiver reuse its storage.
// A device would read on beyond it, and hold its pipeline until the match.
std::size_t head_for(const Peer& peer, BufferView payload)
{
    const std::size_t size = payload.size;
    if (size <= peer.link.eager_max || peer.has_payload_to_land() || peer.outbox.unsent() > 0 ||
        (payload.generic && payload.generic->is_on_device()))
        return 0;
    const std::size_t head =
        std::bit_floor(std::min({peer.link.head_max, peer.sender.credit / 2, size / 2}));
    return head > credit_free_max ? head : 0;
}

} // namespace

void Sender::send_rts(Peer& peer, const SendRequest& request)
{
    const std::size_t size = request.payload.size;
    const bool needs_match = asks_for(request.flags, FI_MATCH_COMPLETE);
    auto copy = size <= inject_size ? std::make_unique_for_overwrite<std::byte[]>(size) : nullptr;
    lender_.reserve(peer);

    Send& send = sends_.make(peer, request);
    if (copy) {
        const iovec piece{copy.get(), size};
        Cursor{request.payload}.read({copy.get(), size});
        send.payload = Buffer{{{&piece, 1}, size}};
        send.injected = std::move(copy);
    }
    const unsigned flags = envelope_flags(request.flags) | (needs_match ? frame_flag::on_match : 0);
    const Loan& loan = lender_.lend(
        peer, RtsFrame{prefix_for(FrameType::rts, 0, flags), request.tag, request.data},
        {PayloadKind::message, Cursor{send.payload.view()}, has_descriptor(request.flags)},
        head_for(peer, request.payload),
        [this, &send](Loan::Event event) { on_loan_event(send, event); });
    peer.sender.credit -= loan.staged;
    peer.sender.offered_.push_back(send);
    send.end = peer.sender.rts_end = peer.outbox.end();
    if (needs_match && (request.flags & FI_FENCE)) {
        // The level holds for the earlier messages too, whose own sends may be long over.
        query_matches(peer);
        peer.sender.match_fence_ = &send;
    }
    peer.closing.sent_closing = false;
    ++rendezvous_count_;
    peer.count(Counter::rendezvous) += 1;
}

void Sender::on_loan_event(Send& send, Loan::Event event)
{
    Peer& peer = send.peer;
    if (event == Loan::Event::returned)
        return;
    if (event == Loan::Event::declined)
        fail(peer, send, FI_ESHUTDOWN, "it closed its endpoint before taking the message");
    else if (event == Loan::Event::finished)
        reporter_.queue().make_room();

    List<Send>::remove(send);
    // The peer has dealt with every RTS up to this one.
    for (StreamPosition* end : {&peer.sender.rts_end, &peer.sender.optional_rts_end})
        *end = *end <= send.end ? 0 : *end;
    if (peer.closing.sent_closing)
        ready_list_.add_urgent(peer); // A goodbye may have waited for this.
    if (event == Loan::Event::taken)
        return peer.sender.taken_.push_back(send);
    --rendezvous_count_;
    event == Loan::Event::declined ? destroy(send) : complete(send);
}

} // namespace weft
