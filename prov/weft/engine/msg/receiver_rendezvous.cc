// The receiver's side of a rendezvous: it matches an RTS as it would any message, and fetches the
// payload once that has somewhere to go. sender_rendezvous.cc has the other side.
#include "engine/msg/receiver.h"

namespace weft {

IncomingPayload* Receiver::on_rts(Peer& peer, const RtsFrame& frame)
{
    const std::uint64_t size = frame.loan.size;
    const std::uint32_t head = frame.prefix.body_size;
    if (size > max_message_size || (head != 0 && (head <= credit_free_max || head >= size)))
        throw Error(FI_EIO, "it sent an RTS for a message of ", size, " bytes, with ", head);
    const Envelope envelope = admit(peer, frame, size);
    const bool could_be_eager =
        size <= peer.link.eager_max && head == 0 && !(frame.prefix.flags & frame_flag::on_match);

    IncomingPayload* held_head = nullptr;
    if (Receive* posted = find_receive(envelope)) {
        budget_.use_credit(peer, head, false);
        fetch(start(incoming_.make(envelope, take_posted(*posted, size))), frame.loan, head, true);
    } else {
        Message& message = hold(messages_.make(*this, envelope, Message::Payload::lost));
        message.loan = frame.loan;
        if (head > 0)
            held_head = &store(message, head);
        else if (on_offered(message) && could_be_eager && heap_usage_.allows(size))
            try_fetch_early(message);
    }
    if (could_be_eager || (head > 0 && 2 * head <= std::min(peer.link.head_max, size / 2)))
        budget_.widen(peer);
    return held_head;
}

// For one of which all that comes unasked is here. Returns false if it has been declined.
bool Receiver::on_offered(Message& message)
{
    message.payload = Message::Payload::at_sender;
    ++message.envelope.source->receiver.unanswered_rts_;
    // With no fetch before it, this tells the sender that no receive was waiting.
    ready_list_.ack_now(*message.envelope.source);
    if (is_closed_)
        decline(message);
    return !is_closed_;
}

void Receiver::fetch(IncomingPayload& incoming, const LoanTicket& loan, std::size_t head,
                     bool awaits_head)
{
    Peer& peer = *incoming.envelope.source;
    if (incoming.destination.remaining() <= head && (!awaits_head || head == 0)) {
        fetcher_.send_fin(peer, loan.id);
        return end_incoming(incoming, Message::Payload::held);
    }
    if (incoming.receive)
        expect_payload(incoming.envelope);
    const bool is_described = incoming.receive && has_descriptor(incoming.receive->flags);
    incoming.fetch = &fetcher_.start(
        peer, {PayloadKind::message, loan, incoming.destination, head, awaits_head, is_described},
        [this, &incoming](const DenialFrame*) { end_incoming(incoming, Message::Payload::held); });
}

// Takes all the memory that a receive will need for it, while the call can still fail as a whole.
void Receiver::prepare_to_give(const Message& message)
{
    if (message.payload != Message::Payload::at_sender)
        return;
    queue_->receives.reserve(1);
    incoming_.reserve(1);
    fetcher_.reserve(*message.envelope.source);
    expect_payload(message.envelope);
}

void Receiver::fetch_rest(Message& message, Receive& receive)
{
    --message.envelope.source->receiver.unanswered_rts_;
    IncomingPayload& incoming = start(incoming_.make(message.envelope, receive));
    Cursor{incoming.destination}.write({message.large.get(), message.stored});
    fetch(incoming, message.loan, message.stored, false);
}

// Before it is matched, so that its send can complete.
bool Receiver::try_fetch_early(Message& message)
{
    const LoanTicket loan = message.loan;
    const std::size_t head = message.stored;
    const std::size_t rest = message.envelope.size - head;
    if (rest > budget_.free() || !try_allocate_storage(message, message.envelope.size))
        return false;
    budget_.spend(rest);
    message.charge += rest;
    --message.envelope.source->receiver.unanswered_rts_;
    fetch(start(incoming_.make(message)), loan, head, false);
    return true;
}

void Receiver::decline(Message& message)
{
    Peer& peer = *message.envelope.source;
    fetcher_.send_fin(peer, message.loan.id, frame_flag::declined);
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
            (peer.has_ended() || !try_fetch_early(message)))
            decline(message);
    });
}

} // namespace weft
