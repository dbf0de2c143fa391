// The order in which one sender's receives complete.
//
// The payload of a rendezvous lands after messages that were sent later. Their receives wait for
// it, so that an entry shows all earlier messages to be in their buffers.
#include "engine/msg/receiver.h"

namespace weft {

void Receiver::expect_payload(const Envelope& envelope)
{
    if (envelope.flags & FI_COLLECTIVE)
        return;
    Peer& peer = *envelope.source;
    peer.receiver.held_completions_.emplace(envelope.number, HeldCompletion{nullptr, envelope});
    peer.inbound.holds_completions = true;
}

void Receiver::complete(Receive& receive, const Envelope& envelope)
{
    Peer& peer = *envelope.source;
    if (!peer.inbound.holds_completions || (envelope.flags & FI_COLLECTIVE) ||
        envelope.number < peer.receiver.held_completions_.begin()->first)
        return report(receive, envelope);
    land(receive); // Its sender may hear of the delivery before the entry is made.
    peer.receiver.held_completions_.insert_or_assign(envelope.number,
                                                     HeldCompletion{&receive, envelope});
    report_in_order(peer);
}

void Receiver::complete_as_lost(Receive& receive, const Envelope& envelope)
{
    if (receive.flags & FI_DISCARD) // It succeeds all the same, and so has to wait its turn.
        return complete(receive, envelope);
    Peer& peer = *envelope.source;
    const bool has_failed = peer.state == PeerState::failed;
    fail(receive, envelope, has_failed ? peer.error : FI_ESHUTDOWN,
         concat("its message of ", envelope.size,
                " bytes is lost: ", has_failed ? peer.cause : "it closed before the match"));
    peer.receiver.held_completions_.erase(envelope.number);
    report_in_order(peer);
}

void Receiver::report_in_order(Peer& peer)
{
    auto& held = peer.receiver.held_completions_;
    while (!held.empty() && held.begin()->second.receive) {
        const HeldCompletion oldest = held.extract(held.begin()).mapped();
        peer.inbound.holds_completions = !held.empty();
        report(*oldest.receive, oldest.envelope);
    }
    peer.inbound.holds_completions = !held.empty();
}

// ---- FI_FENCE with FI_MATCH_COMPLETE

void Receiver::on_match_query(Peer& peer)
{
    if (peer.receiver.unmatched_before_query_ > 0)
        throw Error(FI_EIO, "it asks twice whether its messages have been matched");
    peer.answers.add(sizeof(FramePrefix), peer.outbox);
    peer.receiver.queried_at_ = peer.receiver.last_number_;
    peer.receiver.unmatched_before_query_ = peer.receiver.unmatched_;
    if (peer.receiver.unmatched_ == 0)
        ready_list_.answer(peer, FramePrefix{FrameType::matched});
}

void Receiver::on_closing(Peer& peer)
{
    if (std::exchange(peer.receiver.unmatched_before_query_, 0) > 0)
        ready_list_.answer(peer, FramePrefix{FrameType::matched});
    answer_all_rts(peer);
}

void Receiver::on_matched(const Message& message)
{
    if (message.envelope.flags & FI_COLLECTIVE)
        return;
    Peer& peer = *message.envelope.source;
    --peer.receiver.unmatched_;
    if (peer.receiver.unmatched_before_query_ == 0 ||
        message.envelope.number > peer.receiver.queried_at_)
        return;
    if (--peer.receiver.unmatched_before_query_ == 0)
        ready_list_.answer(peer, FramePrefix{FrameType::matched});
}

} // namespace weft
