#include "engine/msg/receiver.h"

#include "base/error.h"

namespace weft {
namespace {

using Payload = Message::Payload;

// Rather than cut a message short, a multi-receive buffer that has been used makes way.
bool has_too_little_left(const Receive& receive, std::uint64_t size)
{
    return (receive.flags & FI_MULTI_RECV) && receive.is_partly_filled &&
           size > receive.buffer.size();
}

} // namespace

template <class Visit>
void Receiver::for_each_message(Visit visit)
{
    queue_->for_each_message([&](Message& message) {
        if (&message.holder == this)
            visit(message);
    });
    collective_matcher_.messages().for_each(visit);
}

Receiver::Receiver(ReadyList& ready_list, std::size_t unexpected_max, const Backlog::Limits& limits,
                   std::uint64_t seed)
    : own_queue_(seed), collective_matcher_(seed), ready_list_(ready_list),
      budget_(ready_list, heap_usage_, unexpected_max), backlog_(ready_list, heap_usage_, limits)
{}

Receiver::~Receiver()
{
    for_each_message([&](Message& message) { messages_.destroy(message); });
}

void Receiver::share_queue_of(Receiver& other, std::uint64_t added_flags)
{
    queue_ = other.queue_;
    reporter_.serve(queue_->receives, added_flags);
}

void Receiver::stop_sharing()
{
    if (queue_ == &own_queue_)
        return;
    const auto move_home = [&](Message& message) {
        own_queue_.matcher_for(message.envelope.flags).add(message);
    };
    for (Matcher* matcher : {&queue_->tagged, &queue_->untagged}) {
        matcher->messages().for_each([&](Message& message) {
            if (&message.holder == this) {
                matcher->remove(message);
                move_home(message);
            }
        });
    }
    std::erase_if(queue_->claimed, [&](const auto& claim) {
        const bool is_own = &claim.second->holder == this;
        if (is_own)
            move_home(*claim.second);
        return is_own;
    });
    queue_ = &own_queue_;
    reporter_.serve(queue_->receives, 0);
}

// ---- What the application asks for

void Receiver::post(const ReceiveRequest& request)
{
    Message* message = matcher_for(request.flags).find_message(request.pattern);
    Receive& receive = queue_->receives.make(request);
    if (message)
        message->holder.take_unexpected(*message, receive);
    else
        wait(receive);
}

void Receiver::post_multiple(const ReceiveRequest& request, std::size_t least_room)
{
    Receive& whole = queue_->receives.make(request);
    whole.open_slices = 0;
    whole.least_room = least_room;
    whole.withdrawn_with = 0;
    whole.is_partly_filled = false;
    while (Message* message = matcher_for(request.flags).find_message(request.pattern)) {
        if (has_too_little_left(whole, message->envelope.size))
            return reporter_.release(whole);
        Receive& slice = reporter_.cut_slice(whole, message->envelope.size);
        const bool is_used_up = whole.flags & Receive::is_retired;
        message->holder.take_unexpected(*message, slice);
        if (is_used_up)
            return;
    }
    wait(whole);
}

int Receiver::peek(const ReceiveRequest& request)
{
    const bool discards = request.flags & FI_DISCARD;
    const bool claims = (request.flags & FI_CLAIM) && !discards;
    if (claims && (!request.context || queue_->claimed.contains(request.context)))
        return -FI_EINVAL;

    Matcher& matcher = matcher_for(request.flags);
    Message* message = matcher.find_message(request.pattern);
    if (!message)
        queue_->missed_peeks = {queue_->missed_peeks.count + 1, request.pattern};
    if (message && claims) {
        queue_->claimed.emplace(request.context, message);
        matcher.remove(*message);
    }
    (message ? message->holder : *this).reporter_.report_peek(request, message);
    if (message && discards) {
        message->holder.take_unexpected(
            *message, queue_->receives.make(
                          ReceiveRequest{{}, request.pattern, FI_DISCARD, request.context}));
    }
    return 0;
}

int Receiver::claim(const ReceiveRequest& request)
{
    const auto found = queue_->claimed.find(context_of(request.context, request.flags));
    if (found == queue_->claimed.end())
        return -FI_EINVAL;
    Message& message = *found->second;
    Receive& receive = queue_->receives.make(request);
    queue_->claimed.erase(found);
    message.holder.take(message, receive);
    return 0;
}

void Receiver::cancel(const void* context)
{
    Receive* receive = queue_->tagged.find_receive(context);
    if (!receive)
        receive = queue_->untagged.find_receive(context);
    if (receive)
        withdraw_posted(*receive, FI_ECANCELED);
}

void Receiver::cancel_all()
{
    own_queue_.for_each_posted([&](Receive& posted) { withdraw_posted(posted, FI_ECANCELED); });
}

void Receiver::cancel_incoming(Peer& peer)
{
    peer.receiver.incoming_.for_each([&](IncomingPayload& incoming) {
        Receive*& receive = incoming.message ? incoming.message->taker : incoming.receive;
        if (!receive)
            return;
        Receive& drain = own_queue_.receives.make(ReceiveRequest{{}, {}, FI_DISCARD, nullptr});
        if (!incoming.message)
            incoming.destination = {};
        reporter_.complete_as_cancelled(*std::exchange(receive, &drain), incoming.envelope);
    });
    std::erase_if(peer.receiver.held_completions_,
                  [](const auto& entry) { return !entry.second.receive; });
    report_in_order(peer);
}

void Receiver::forget_buffers(Peer& peer)
{
    peer.receiver.incoming_.for_each([](IncomingPayload& incoming) {
        incoming.destination = {};
        if (Receive* receive = incoming.message ? incoming.message->taker : incoming.receive)
            receive->buffer = Buffer{{}}; // So it cannot succeed, and be counted.
    });
}

void Receiver::close()
{
    is_closed_ = true;
    cancel_all();
    for_each_message([&](Message& message) {
        if (message.payload == Payload::at_sender)
            decline(message);
    });
}

// ---- What peers send

void Receiver::on_message(Peer& peer, const MessageFrame& frame, Bytes payload)
{
    const Envelope envelope = count(any_envelope_of(peer, frame, payload.size()));
    if (Receive* posted = find_receive(envelope)) {
        use_credit(envelope, nullptr);
        return deliver(take_posted(*posted, envelope.size), envelope, ++peer.receiver.last_number_,
                       payload.data());
    }
    Message& message = hold(envelope, Payload::lost);
    use_credit(envelope, &message);
    allocate_storage(message);
    copy_bytes(message.storage(), payload.data(), envelope.size);
    message.payload = Payload::held;
}

bool Receiver::on_datagram(Peer& peer, const MessageFrame& frame, Bytes payload)
{
    constexpr std::uint16_t surcharge = 256;
    const Envelope envelope = envelope_of(peer, frame, payload.size());
    if (Receive* posted = find_receive(envelope)) {
        deliver(take_posted(*posted, envelope.size), count(envelope), ++peer.receiver.last_number_,
                payload.data());
        return true;
    }
    if (envelope.size + surcharge > budget_.free())
        return false;
    Message& message = hold(envelope, Payload::held);
    if (!try_allocate_storage(message)) {
        matcher_for(envelope.flags).remove(message);
        on_matched(message);
        destroy(message);
        return false;
    }
    copy_bytes(message.storage(), payload.data(), count(envelope).size);
    budget_.spend(envelope.size + surcharge);
    message.is_charged = true;
    message.surcharge = surcharge;
    return true;
}

IncomingPayload& Receiver::on_message_start(Peer& peer, const MessageFrame& frame)
{
    const Envelope envelope = count(any_envelope_of(peer, frame, frame.prefix.body_size));
    if (Receive* posted = find_receive(envelope)) {
        use_credit(envelope, nullptr);
        return start_incoming(envelope, ++peer.receiver.last_number_,
                              take_posted(*posted, envelope.size));
    }
    Message& message = hold(envelope, Payload::lost);
    use_credit(envelope, &message);
    return start_incoming(message);
}

void Receiver::on_rts(Peer& peer, const RtsFrame& frame)
{
    if (frame.size > max_message_size)
        throw Error(FI_EIO, "it sent an RTS for a message of ", frame.size, " bytes");
    const Envelope envelope = count(any_envelope_of(peer, frame, frame.size));
    const bool lacked_credit =
        frame.size <= peer.link.eager_max && !(frame.prefix.flags & frame_flag::on_match);

    if (Receive* posted = find_receive(envelope)) {
        answer_rts(envelope, ++peer.receiver.last_number_, frame.send_id,
                   take_posted(*posted, envelope.size));
    } else {
        Message& message = hold(envelope, Payload::at_sender);
        message.send_id = frame.send_id;
        ++peer.receiver.unanswered_rts_;
        if (is_closed_)
            decline(message);
        else if (lacked_credit && heap_usage_.allows(frame.size))
            try_clear_early(message);
    }
    if (lacked_credit) {
        peer.receiver.credit.widen();
        budget_.top_up(peer);
    }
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

void Receiver::on_arrived(IncomingPayload& incoming, std::size_t size)
{
    incoming.arrived += size;
    if (incoming.arrived == incoming.expected)
        end_incoming(incoming, Payload::held);
}

void Receiver::on_closing(Peer& peer)
{
    if (std::exchange(peer.receiver.unmatched_before_query_, 0) > 0)
        ready_list_.answer(peer, FramePrefix{FrameType::matched});
    if (peer.receiver.unanswered_rts_ == 0)
        return;
    for_each_message([&](Message& message) {
        if (message.envelope.source == &peer && message.payload == Payload::at_sender &&
            !try_clear_early(message))
            decline(message);
    });
}

void Receiver::on_ended(Peer& peer)
{
    while (IncomingPayload* incoming = peer.receiver.incoming_.front())
        end_incoming(*incoming, Payload::lost);
    if (std::exchange(peer.receiver.unanswered_rts_, 0) > 0) {
        for_each_message([&](Message& message) {
            if (message.envelope.source == &peer && message.payload == Payload::at_sender)
                message.payload = Payload::lost;
        });
    }
    budget_.on_ended(peer);
    backlog_.on_ended(peer);
    spare_storage_ = {}; // so that peers that come and go leave nothing behind

    on_unreachable(peer);
    if (!peer.fails_receives)
        return;
    queue_->for_each_posted([&](Receive& posted) {
        if (posted.pattern.source == peer.origin) {
            posted.pattern.source = &peer; // which knows the cause
            withdraw_posted(posted, peer.error);
        }
    });
}

void Receiver::set_origin(Peer& peer, const Peer& origin)
{
    if (std::exchange(peer.origin, &origin) == &origin)
        return;
    for_each_message([&](Message& message) {
        if (message.envelope.source == &peer && !(message.envelope.flags & FI_COLLECTIVE)) {
            matcher_for(message.envelope.flags).drop_indexes();
            message.envelope.origin = &origin;
        }
    });
}

std::unordered_set<const Peer*> Receiver::peers_in_use()
{
    std::unordered_set<const Peer*> peers;
    for_each_message([&](const Message& message) { peers.insert(message.envelope.source); });
    queue_->for_each_posted([&](Receive& posted) { peers.insert(posted.pattern.source); });
    return peers;
}

// ---- Posted receives

Receive* Receiver::find_receive(const Envelope& envelope)
{
    if (envelope.flags & FI_COLLECTIVE)
        return find_collective_receive(envelope);
    Matcher& matcher = queue_->matcher_for(envelope.flags);
    Receive* posted = nullptr;
    while ((posted = matcher.find_receive(envelope)) &&
           has_too_little_left(*posted, envelope.size)) {
        matcher.remove(*posted);
        reporter_.release(*posted);
    }
    return posted;
}

void Receiver::wait(Receive& receive)
{
    if (receive.flags & FI_COLLECTIVE ? receive.pattern.source->has_ended()
                                      : names_failed_peer(receive.pattern))
        reporter_.withdraw(receive, receive.pattern.source->error);
    else
        matcher_for(receive.flags).add(receive);
}

Receive& Receiver::take_posted(Receive& posted, std::uint64_t size)
{
    const bool is_multiple = posted.flags & FI_MULTI_RECV;
    Receive& receive = is_multiple ? reporter_.cut_slice(posted, size) : posted;
    if (!is_multiple || (posted.flags & Receive::is_retired))
        matcher_for(posted.flags).remove(posted);
    return receive;
}

void Receiver::withdraw_posted(Receive& posted, int error)
{
    matcher_for(posted.flags).remove(posted);
    reporter_.withdraw(posted, error);
}

void Receiver::deliver(Receive& receive, const Envelope& envelope, MessageNumber number,
                       const std::byte* payload)
{
    Cursor destination{receive.buffer.view()};
    destination.limit_to(envelope.size);
    destination.write({payload, envelope.size});
    complete(receive, envelope, number);
}

// ---- Unexpected messages

Message& Receiver::hold(const Envelope& envelope, Payload state)
{
    Peer& peer = *envelope.source;
    Message& message = messages_.make(*this, envelope, ++peer.receiver.last_number_, state);
    matcher_for(envelope.flags).add(message);
    backlog_.add(envelope);
    peer.receiver.unmatched_ += envelope.flags & FI_COLLECTIVE ? 0 : 1;
    peer.count(Counter::unexpected) += 1;
    peer.count(Counter::unexpected_bytes) += envelope.size;
    return message;
}

bool Receiver::try_allocate_storage(Message& message)
{
    if (message.envelope.size <= message.small.size() || message.large)
        return true;
    message.large = spare_storage_.take(message.envelope.size);
    return message.large != nullptr;
}

void Receiver::allocate_storage(Message& message)
{
    if (!try_allocate_storage(message))
        throw std::bad_alloc{};
}

void Receiver::take_unexpected(Message& message, Receive& receive)
{
    matcher_for(message.envelope.flags).remove(message);
    take(message, receive);
}

void Receiver::take(Message& message, Receive& receive)
{
    if (!message.taker)
        on_matched(message);
    switch (message.payload) {
    case Payload::held:
        deliver(receive, message.envelope, message.number, message.storage());
        break;
    case Payload::arriving:
        message.taker = &receive;
        expect_payload(message.envelope, message.number);
        return;
    case Payload::at_sender:
        --message.envelope.source->receiver.unanswered_rts_;
        answer_rts(message.envelope, message.number, message.send_id, receive);
        break;
    case Payload::lost:
        complete_as_lost(receive, message.envelope, message.number);
        break;
    }
    destroy(message);
}

// Answers an RTS before it is matched, so that its send can complete.
bool Receiver::try_clear_early(Message& message)
{
    Peer& peer = *message.envelope.source;
    if (message.envelope.size > budget_.free() || !try_allocate_storage(message))
        return false;
    budget_.spend(message.envelope.size);
    message.is_charged = true;
    if (message.envelope.size == 0) {
        ready_list_.answer(peer, CtsFrame{{FrameType::cts}, 0, message.send_id, 0});
        message.payload = Payload::held;
    } else {
        send_cts(start_incoming(message), message.send_id);
    }
    --peer.receiver.unanswered_rts_;
    return true;
}

void Receiver::decline(Message& message)
{
    Peer& peer = *message.envelope.source;
    ready_list_.answer(peer,
                       CtsFrame{{FrameType::cts, frame_flag::declined}, 0, message.send_id, 0});
    message.payload = Payload::lost;
    --peer.receiver.unanswered_rts_;
}

void Receiver::destroy(Message& message)
{
    message.envelope.source->count(Counter::dequeued) += 1;
    message.envelope.source->count(Counter::dequeued_bytes) += message.envelope.size;
    if (message.is_charged)
        budget_.refund(message.envelope.size + message.surcharge);
    spare_storage_.keep(std::move(message.large), message.envelope.size);
    backlog_.remove(message.envelope, completions());
    messages_.destroy(message);
    if (heap_usage_.should_trim()) [[unlikely]]
        return_memory();
}

} // namespace weft
