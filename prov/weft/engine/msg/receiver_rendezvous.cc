// How payload reaches the receiver: transfers that are under way, pulls, and the senders' credit.
#include "base/error.h"
#include "engine/msg/receiver.h"

namespace weft {

IncomingPayload& Receiver::start_incoming(const Envelope& envelope, MessageNumber number,
                                          Receive& receive)
{
    IncomingPayload& incoming = incoming_.make();
    incoming.envelope = envelope;
    incoming.number = number;
    incoming.receive = &receive;
    incoming.destination = Cursor{receive.buffer.view()};
    incoming.destination.limit_to(envelope.size);
    incoming.expected = envelope.size;
    envelope.source->receiver.incoming_.push_back(incoming);
    return incoming;
}

IncomingPayload& Receiver::start_incoming(Message& message)
{
    allocate_storage(message);
    const std::size_t size = message.envelope.size;
    IncomingPayload& incoming = incoming_.make();
    incoming.envelope = message.envelope;
    incoming.message = &message;
    incoming.message_storage = {message.storage(), size};
    incoming.destination = Cursor{{{&incoming.message_storage, 1}, size}};
    incoming.expected = size;
    message.envelope.source->receiver.incoming_.push_back(incoming);
    message.payload = Message::Payload::arriving;
    return incoming;
}

void Receiver::answer_rts(const Envelope& envelope, MessageNumber number, std::uint32_t send_id,
                          Receive& receive)
{
    const std::size_t size = std::min(envelope.size, receive.buffer.size());
    if (size == 0) {
        ready_list_.answer(*envelope.source, CtsFrame{{FrameType::cts}, 0, send_id, 0});
        return complete(receive, envelope, number);
    }
    IncomingPayload& incoming = start_incoming(envelope, number, receive);
    incoming.expected = size;
    expect_payload(envelope, number);
    send_cts(incoming, send_id);
}

void Receiver::send_cts(IncomingPayload& incoming, std::uint32_t send_id)
{
    incoming.id = receive_ids_.add(incoming);
    incoming.is_rendezvous = true;
    ready_list_.answer(*incoming.envelope.source,
                       CtsFrame{{FrameType::cts}, incoming.expected, send_id, incoming.id});
}

void Receiver::end_incoming(IncomingPayload& incoming, Message::Payload outcome)
{
    const Envelope envelope = incoming.envelope;
    const MessageNumber number = incoming.number;
    Receive* receive = incoming.receive;
    Message* message = incoming.message;
    if (incoming.is_rendezvous)
        receive_ids_.remove(incoming.id);
    envelope.source->receiver.incoming_.remove(incoming);
    incoming_.destroy(incoming);

    if (message) {
        message->payload = outcome;
        if (message->taker)
            take(*message, *message->taker);
    } else if (outcome == Message::Payload::held) {
        complete(*receive, envelope, number);
    } else {
        complete_as_lost(*receive, envelope, number);
    }
}

// An eager payload moves credit from its sender to the message that holds it, or back to the
// budget.
void Receiver::use_credit(const Envelope& envelope, Message* holder)
{
    if (envelope.size <= inject_size)
        return;
    Peer& peer = *envelope.source;
    budget_.use_credit(peer, envelope.size);
    if (holder) {
        budget_.spend(envelope.size);
        holder->is_charged = true;
    }
    budget_.top_up(peer);
}

} // namespace weft
