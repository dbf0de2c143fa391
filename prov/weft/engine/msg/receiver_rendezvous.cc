// The receiver's side of a rendezvous: it matches an RTS as it would any message, answers with a
// CTS once the payload has somewhere to go, and takes the chunks. sender_rendezvous.cc has the
// other side.
#include "engine/msg/receiver.h"

namespace weft {

void Receiver::on_rts(Peer& peer, const RtsFrame& frame)
{
    if (frame.size > max_message_size)
        throw Error(FI_EIO, "it sent an RTS for a message of ", frame.size, " bytes");
    const Envelope envelope = admit(peer, frame, frame.size);
    const bool lacked_credit =
        frame.size <= peer.link.eager_max && !(frame.prefix.flags & frame_flag::on_match);

    if (Receive* posted = find_receive(envelope)) {
        answer_rts(envelope, frame.send_id, take_posted(*posted, envelope.size));
    } else {
        Message& message = hold(messages_.make(*this, envelope, Message::Payload::at_sender));
        message.send_id = frame.send_id;
        ++peer.receiver.unanswered_rts_;
        if (is_closed_)
            decline(message);
        else if (lacked_credit && heap_usage_.allows(frame.size))
            try_send_early_cts(message);
    }
    if (lacked_credit) {
        peer.receiver.credit.widen();
        budget_.top_up(peer);
    }
}

void Receiver::answer_rts(const Envelope& envelope, std::uint32_t send_id, Receive& receive)
{
    IncomingPayload& incoming = start(incoming_.make(envelope, receive));
    incoming.expected = incoming.destination.remaining();
    if (incoming.expected > 0)
        expect_payload(envelope);
    send_cts(incoming, send_id);
}

// Answers an RTS before it is matched, so that its send can complete.
bool Receiver::try_send_early_cts(Message& message)
{
    if (message.envelope.size > budget_.free() || !try_allocate_storage(message))
        return false;
    budget_.spend(message.envelope.size);
    message.is_charged = true;
    send_cts(start(incoming_.make(message)), message.send_id);
    --message.envelope.source->receiver.unanswered_rts_;
    return true;
}

void Receiver::send_cts(IncomingPayload& incoming, std::uint32_t send_id)
{
    const std::uint32_t id = incoming.receive_id.emplace(receive_ids_.add(incoming));
    ready_list_.answer(*incoming.envelope.source,
                       CtsFrame{{FrameType::cts}, incoming.expected, send_id, id});
    on_arrived(incoming, 0); // That is all of it, if none is wanted.
}

void Receiver::decline(Message& message)
{
    Peer& peer = *message.envelope.source;
    ready_list_.answer(peer,
                       CtsFrame{{FrameType::cts, frame_flag::declined}, 0, message.send_id, 0});
    message.payload = Message::Payload::lost;
    --peer.receiver.unanswered_rts_;
}

// For a peer that is closing or has ended, and so cannot wait for receives.
void Receiver::answer_all_rts(Peer& peer)
{
    if (peer.receiver.unanswered_rts_ == 0)
        return;
    for_each_message([&](Message& message) {
        if (message.envelope.source == &peer && message.payload == Message::Payload::at_sender &&
            (peer.has_ended() || !try_send_early_cts(message)))
            decline(message);
    });
}

IncomingPayload& Receiver::on_chunk(Peer& peer, const ChunkFrame& frame)
{
    IncomingPayload* incoming = receive_ids_.find(frame.receive_id);
    if (!incoming || incoming->envelope.source != &peer)
        throw Error(FI_EIO, "it sent a chunk for receive ", frame.receive_id, ", which is unknown");
    const std::uint32_t size = frame.prefix.body_size;
    if (frame.offset != incoming->arrived || size == 0 ||
        size > incoming->expected - incoming->arrived) {
        throw Error(FI_EIO, "it sent ", size, " bytes for offset ", frame.offset,
                    " of a payload that stands at ", incoming->arrived, " of ", incoming->expected);
    }
    return *incoming;
}

} // namespace weft
