// How payload reaches the receiver: transfers that are under way, pulls, and the senders' credit.
#include "base/error.h"
#include "engine/receiver.h"

namespace weft {

Transfer& Receiver::start_transfer(const Envelope& envelope, Receive& receive)
{
    Transfer& transfer = transfers_.make();
    transfer.envelope = envelope;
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

void Receiver::pull(const Envelope& envelope, std::uint32_t send_id, Receive& receive)
{
    const std::size_t size = std::min(envelope.size, receive.buffer.size());
    if (size == 0) {
        answer_offer(*envelope.source, {{FrameType::pull}, 0, send_id, 0});
        return reporter_.complete(receive, envelope);
    }
    Transfer& transfer = start_transfer(envelope, receive);
    transfer.expected = size;
    request(transfer, send_id);
}

void Receiver::request(Transfer& transfer, std::uint32_t send_id)
{
    transfer.id = pulls_.add(transfer);
    transfer.is_pulled = true;
    answer_offer(*transfer.envelope.source,
                 {{FrameType::pull}, transfer.expected, send_id, transfer.id});
}

void Receiver::answer_offer(Peer& peer, const PullFrame& answer)
{
    if (peer.said_goodbye)
        return;
    peer.outbox.append(bytes_of(answer));
    agenda_.add_urgent(peer);
}

void Receiver::end_transfer(Transfer& transfer, Message::Payload outcome)
{
    const Envelope envelope = transfer.envelope;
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
        reporter_.complete(*receive, envelope);
    } else {
        reporter_.complete_as_lost(*receive, envelope);
    }
}

// An eager payload moves credit from its sender to the message that holds it, or back to the
// budget.
void Receiver::use_credit(const Envelope& envelope, Message* holder)
{
    if (envelope.size <= inject_size)
        return;
    Peer& peer = *envelope.source;
    if (envelope.size > peer.allowance.remaining) {
        throw Error(FI_EIO, "it sent ", envelope.size, " bytes with credit for ",
                    peer.allowance.remaining);
    }
    peer.allowance.remaining -= envelope.size;
    if (holder)
        holder->is_charged = true;
    else
        budget_.refund(envelope.size);
    top_up(peer);
}

void Receiver::top_up(Peer& peer)
{
    if (const std::size_t grant = budget_.top_up(peer.allowance)) {
        peer.unreported_grant += grant;
        peer.owes_status = true;
        agenda_.add(peer);
    }
}

} // namespace weft
