// The order in which one sender's receives complete.
//
// A payload that is pulled lands after messages that were sent later. Their receives wait for it,
// so that an entry shows the earlier messages to be in their buffers, however those have travelled.
#include "engine/msg/receiver.h"

namespace weft {

void Receiver::expect_payload(const Envelope& envelope, Arrival arrival)
{
    if (envelope.flags & FI_COLLECTIVE)
        return;
    Peer& peer = *envelope.source;
    peer.held_completions.emplace(arrival, HeldCompletion{nullptr, envelope});
    peer.inbound.holds_completions = true;
}

void Receiver::complete(Receive& receive, const Envelope& envelope, Arrival arrival)
{
    Peer& peer = *envelope.source;
    if (!peer.inbound.holds_completions || (envelope.flags & FI_COLLECTIVE) ||
        arrival < peer.held_completions.begin()->first)
        return reporter_.complete(receive, envelope);
    peer.held_completions.insert_or_assign(arrival, HeldCompletion{&receive, envelope});
    report_in_order(peer);
}

void Receiver::complete_as_lost(Receive& receive, const Envelope& envelope, Arrival arrival)
{
    Peer& peer = *envelope.source;
    reporter_.complete_as_lost(receive, envelope);
    peer.held_completions.erase(arrival);
    report_in_order(peer);
}

void Receiver::report_in_order(Peer& peer)
{
    while (!peer.held_completions.empty() && peer.held_completions.begin()->second.receive) {
        const HeldCompletion oldest = peer.held_completions.begin()->second;
        peer.held_completions.erase(peer.held_completions.begin());
        peer.inbound.holds_completions = !peer.held_completions.empty();
        reporter_.complete(*oldest.receive, oldest.envelope);
    }
    peer.inbound.holds_completions = !peer.held_completions.empty();
}

// ---- FI_FENCE with FI_MATCH_COMPLETE

void Receiver::on_match_query(Peer& peer)
{
    if (peer.unmatched_before_query > 0)
        throw Error(FI_EIO, "it asks twice whether its messages have been matched");
    peer.charge_for_answer(sizeof(FramePrefix));
    peer.queried_at = peer.arrivals;
    peer.unmatched_before_query = peer.unmatched;
    if (peer.unmatched == 0)
        ready_list_.answer(peer, FramePrefix{FrameType::matched});
}

void Receiver::on_matched(const Message& message)
{
    if (message.envelope.flags & FI_COLLECTIVE)
        return;
    Peer& peer = *message.envelope.source;
    --peer.unmatched;
    if (peer.unmatched_before_query == 0 || message.arrival > peer.queried_at)
        return;
    if (--peer.unmatched_before_query == 0)
        ready_list_.answer(peer, FramePrefix{FrameType::matched});
}

} // namespace weft
