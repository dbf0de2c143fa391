// The order in which one sender's receives complete.
//
// The payload of a rendezvous lands after messages that were sent later. Their receives wait for
// it, so that an entry shows the earlier messages to be in their buffers, however those have
// travelled.
#include "engine/msg/receiver.h"

namespace weft {

void Receiver::expect_payload(const Envelope& envelope, MessageNumber number)
{
    if (envelope.flags & FI_COLLECTIVE)
        return;
    Peer& peer = *envelope.source;
    peer.receiver.held_completions_.emplace(number, HeldCompletion{nullptr, envelope});
    peer.inbound.holds_completions = true;
}

void Receiver::complete(Receive& receive, const Envelope& envelope, MessageNumber number)
{
    Peer& peer = *envelope.source;
    if (!peer.inbound.holds_completions || (envelope.flags & FI_COLLECTIVE) ||
        number < peer.receiver.held_completions_.begin()->first)
        return reporter_.complete(receive, envelope);
    peer.receiver.held_completions_.insert_or_assign(number, HeldCompletion{&receive, envelope});
    report_in_order(peer);
}

void Receiver::complete_as_lost(Receive& receive, const Envelope& envelope, MessageNumber number)
{
    Peer& peer = *envelope.source;
    reporter_.complete_as_lost(receive, envelope);
    peer.receiver.held_completions_.erase(number);
    report_in_order(peer);
}

void Receiver::report_in_order(Peer& peer)
{
    while (!peer.receiver.held_completions_.empty() &&
           peer.receiver.held_completions_.begin()->second.receive) {
        const HeldCompletion oldest = peer.receiver.held_completions_.begin()->second;
        peer.receiver.held_completions_.erase(peer.receiver.held_completions_.begin());
        peer.inbound.holds_completions = !peer.receiver.held_completions_.empty();
        reporter_.complete(*oldest.receive, oldest.envelope);
    }
    peer.inbound.holds_completions = !peer.receiver.held_completions_.empty();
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

void Receiver::on_matched(const Message& message)
{
    if (message.envelope.flags & FI_COLLECTIVE)
        return;
    Peer& peer = *message.envelope.source;
    --peer.receiver.unmatched_;
    if (peer.receiver.unmatched_before_query_ == 0 || message.number > peer.receiver.queried_at_)
        return;
    if (--peer.receiver.unmatched_before_query_ == 0)
        ready_list_.answer(peer, FramePrefix{FrameType::matched});
}

} // namespace weft
