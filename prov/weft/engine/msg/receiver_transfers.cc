// How payload reaches the receiver: transfers that are under way, pulls, and the senders' credit.
#include "base/error.h"
#include "engine/msg/receiver.h"

namespace weft {

Transfer& Receiver::start_transfer(const Envelope& envelope, Arrival arrival, Receive& receive)
{
    Transfer& transfer = transfers_.make();
    transfer.envelope = envelope;
    transfer.arrival = arrival;
    transfer.receive = &receive;
    transfer.destination = Cursor{receive.buffer.view()};
    transfer.destination.limit_to(envelope.size);
    transfer.expected = envelope.size;
    envelope.source->transfers.push_back(transfer);
    return transfer;
}

Transfer& Receiver::start_transfer(Message& message)
{
    allocate_storage(message);
    const std::size_t size = message.envelope.size;
    Transfer& transfer = transfers_.make();
    transfer.envelope = message.envelope;
    transfer.message = &message;
    transfer.message_storage = {message.storage(), size};
    transfer.destination = Cursor{{{&transfer.message_storage, 1}, size}};
    transfer.expected = size;
    message.envelope.source->transfers.push_back(transfer);
    message.payload = Message::Payload::arriving;
    return transfer;
}

void Receiver::pull(const Envelope& envelope, Arrival arrival, std::uint32_t send_id,
                    Receive& receive)
{
    const std::size_t size = std::min(envelope.size, receive.buffer.size());
    if (size == 0) {
        ready_list_.answer(*envelope.source, PullFrame{{FrameType::pull}, 0, send_id, 0});
        return complete(receive, envelope, arrival);
    }
    Transfer& transfer = start_transfer(envelope, arrival, receive);
    transfer.expected = size;
    expect_payload(envelope, arrival);
    request(transfer, send_id);
}

void Receiver::request(Transfer& transfer, std::uint32_t send_id)
{
    transfer.id = pulls_.add(transfer);
    transfer.is_pulled = true;
    ready_list_.answer(*transfer.envelope.source,
                       PullFrame{{FrameType::pull}, transfer.expected, send_id, transfer.id});
}

void Receiver::end_transfer(Transfer& transfer, Message::Payload outcome)
{
    const Envelope envelope = transfer.envelope;
    const Arrival arrival = transfer.arrival;
    Receive* receive = transfer.receive;
    Message* message = transfer.message;
    if (transfer.is_pulled)
        pulls_.remove(transfer.id);
    envelope.source->transfers.remove(transfer);
    transfers_.destroy(transfer);

    if (message) {
        message->payload = outcome;
        if (message->taker)
            take(*message, *message->taker);
    } else if (outcome == Message::Payload::held) {
        complete(*receive, envelope, arrival);
    } else {
        complete_as_lost(*receive, envelope, arrival);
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
