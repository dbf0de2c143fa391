#include "engine/msg/receiver.h"

namespace weft {
namespace {

using Payload = Message::Payload;

// Rather than cut a message short, a multi-receive buffer that has been used makes way.
bool has_too_little_left(const Receive& receive, std::uint64_t size)
{
    return (receive.flags & FI_MULTI_RECV) && receive.multi.is_partly_filled &&
           size > receive.buffer.size();
}

} // namespace

Receiver::Receiver(ReadyList& ready_list, Fetcher& fetcher, std::size_t unexpected_max,
                   const Backlog::Limits& limits, std::uint64_t seed)
    : own_queue_(seed), collective_matcher_(seed), ready_list_(ready_list), fetcher_(fetcher),
      budget_(ready_list, heap_usage_, unexpected_max), backlog_(ready_list, heap_usage_, limits)
{}

Receiver::~Receiver()
{
    for_each_message([&](Message& message) { messages_.destroy(message); });
}

void Receiver::share_queue_of(Receiver& other, std::uint64_t added_flags)
{
    queue_ = other.queue_;
    added_flags_ = added_flags;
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
    added_flags_ = 0;
}

// ---- What the application asks for

void Receiver::post(const ReceiveRequest& request)
{
    Message* message = matcher_for(request.flags).find_message(request.pattern);
    if (message)
        message->holder.prepare_to_give(*message);
    Receive& receive = queue_->receives.make(request);
    if (message)
        message->holder.take_unexpected(*message, receive);
    else
        wait(receive);
}

void Receiver::post_multiple(const ReceiveRequest& request, std::size_t least_room)
{
    Receive& whole = queue_->receives.make(request);
    whole.multi = {least_room, 0, 0, false};
    while (Message* message = matcher_for(request.flags).find_message(request.pattern)) {
        if (has_too_little_left(whole, message->envelope.size))
            return release(whole);
        message->holder.prepare_to_give(*message);
        Receive& slice = cut_slice(whole, message->envelope.size);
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
    if (!message) {
        queue_->missed_peeks = {queue_->missed_peeks.count + 1, request.pattern};
    } else if (claims) {
        queue_->claimed.emplace(request.context, message);
        matcher.remove(*message);
    }
    (message ? message->holder : *this).report_peek(request, message);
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
    message.holder.prepare_to_give(message);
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
        Receive*& receive = incoming.taker();
        if (!receive)
            return;
        Receive& drain = own_queue_.receives.make(ReceiveRequest{{}, {}, FI_DISCARD, nullptr});
        if (!incoming.message)
            stop_landing(incoming);
        fail(*std::exchange(receive, &drain), incoming.envelope, FI_ECANCELED,
             "receiving was ended while its message came in");
    });
    std::erase_if(peer.receiver.held_completions_,
                  [](const auto& entry) { return !entry.second.receive; });
    report_in_order(peer);
}

void Receiver::forget_buffers(Peer& peer)
{
    peer.receiver.incoming_.for_each([&](IncomingPayload& incoming) {
        stop_landing(incoming);
        if (Receive* receive = incoming.taker()) {
            land(*receive);
            receive->buffer = Buffer{{}}; // So it cannot succeed, and be counted.
        }
    });
}

void Receiver::stop_landing(IncomingPayload& incoming)
{
    incoming.destination = {};
    if (incoming.fetch)
        fetcher_.discard(*incoming.fetch);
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

IncomingPayload& Receiver::on_message(Peer& peer, const MessageFrame& frame)
{
    const Envelope envelope = admit(peer, frame, frame.prefix.body_size);
    const bool is_uncredited = frame.prefix.flags & frame_flag::uncredited;
    if (is_uncredited && envelope.size > inject_size)
        throw Error(FI_EIO, "it sent ", envelope.size, " bytes with no credit");
    if (is_uncredited)
        budget_.widen(peer);
    if (Receive* posted = find_receive(envelope)) {
        budget_.use_credit(peer, is_uncredited ? 0 : envelope.size, false);
        return start(incoming_.make(envelope, take_posted(*posted, envelope.size)));
    }
    Message& message = messages_.make(*this, envelope, Payload::lost);
    message.is_uncredited = is_uncredited;
    return store(hold(message), envelope.size);
}

bool Receiver::on_datagram(Peer& peer, const MessageFrame& frame, Bytes payload)
{
    constexpr std::size_t surcharge = 256; // for its record, since no flow control bounds those
    const Envelope envelope = envelope_of(peer, frame, payload.size());
    if (Receive* posted = find_receive(envelope)) {
        deliver(take_posted(*posted, envelope.size), count(envelope), payload.data());
        return true;
    }
    Message& message = messages_.make(*this, envelope, Payload::held);
    if (envelope.size + surcharge > budget_.free() ||
        !try_allocate_storage(message, envelope.size)) {
        messages_.destroy(message);
        return false;
    }
    copy_bytes(hold(message).storage(), payload.data(), count(envelope).size);
    message.charge = envelope.size + surcharge;
    budget_.spend(message.charge);
    return true;
}

IncomingPayload& Receiver::start(IncomingPayload& incoming)
{
    incoming.envelope.source->receiver.incoming_.push_back(incoming);
    if (incoming.message)
        incoming.message->payload = Payload::arriving;
    return incoming;
}

void Receiver::on_arrived(IncomingPayload& incoming, std::size_t size)
{
    incoming.awaited -= size;
    if (incoming.awaited == 0)
        end_incoming(incoming, Payload::held);
}

void Receiver::end_incoming(IncomingPayload& incoming, Payload outcome)
{
    const Envelope envelope = incoming.envelope;
    Receive* receive = incoming.taker();
    Message* message = incoming.message;
    List<IncomingPayload>::remove(incoming);
    incoming_.destroy(incoming);

    if (!message)
        return outcome == Payload::held ? complete(*receive, envelope)
                                        : complete_as_lost(*receive, envelope);
    message->payload = outcome;
    if (outcome == Payload::held && message->stored < envelope.size)
        on_offered(*message);
    if (receive)
        take(*message, *receive);
}

void Receiver::on_ended(Peer& peer)
{
    while (IncomingPayload* incoming = peer.receiver.incoming_.front())
        end_incoming(*incoming, Payload::lost);
    answer_all_rts(peer);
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
        release(*posted);
    }
    return posted;
}

void Receiver::wait(Receive& receive)
{
    if (receive.flags & FI_COLLECTIVE ? receive.pattern.source->has_ended()
                                      : names_failed_peer(receive.pattern))
        withdraw(receive, receive.pattern.source->error);
    else
        matcher_for(receive.flags).add(receive);
}

Receive& Receiver::take_posted(Receive& posted, std::uint64_t size)
{
    const bool is_multiple = posted.flags & FI_MULTI_RECV;
    Receive& receive = is_multiple ? cut_slice(posted, size) : posted;
    if (!is_multiple || (posted.flags & Receive::is_retired))
        matcher_for(posted.flags).remove(posted);
    return receive;
}

void Receiver::withdraw_posted(Receive& posted, int error)
{
    matcher_for(posted.flags).remove(posted);
    withdraw(posted, error);
}

void Receiver::deliver(Receive& receive, const Envelope& envelope, const std::byte* payload)
{
    Cursor destination{receive.buffer.view()};
    destination.limit_to(envelope.size);
    destination.write({payload, envelope.size});
    complete(receive, envelope);
}

// ---- Unexpected messages

Message& Receiver::hold(Message& message)
{
    const Envelope& envelope = message.envelope;
    Peer& peer = *envelope.source;
    matcher_for(envelope.flags).add(message);
    backlog_.add(message);
    peer.receiver.unmatched_ += envelope.flags & FI_COLLECTIVE ? 0 : 1;
    peer.count(Counter::unexpected) += 1;
    peer.count(Counter::unexpected_bytes) += envelope.size;
    return message;
}

// For the body of its frame.
IncomingPayload& Receiver::store(Message& message, std::size_t size)
{
    if (!message.is_uncredited && budget_.use_credit(*message.envelope.source, size, true))
        message.charge = size;
    if (!try_allocate_storage(message, size))
        throw std::bad_alloc{};
    return start(incoming_.make(message));
}

// Keeps what it has stored.
bool Receiver::try_allocate_storage(Message& message, std::size_t size)
{
    if (size > message.small.size()) {
        SpareStorage::Storage storage = spare_storage_.take(size);
        if (!storage)
            return false;
        copy_bytes(storage.get(), message.large.get(), message.stored);
        message.large = std::move(storage);
    }
    message.stored = size;
    return true;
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
        deliver(receive, message.envelope, message.storage());
        break;
    case Payload::arriving:
        message.taker = &receive;
        expect_payload(message.envelope);
        return;
    case Payload::at_sender:
        fetch_rest(message, receive);
        break;
    case Payload::lost:
        complete_as_lost(receive, message.envelope);
        break;
    }
    destroy(message);
}

void Receiver::destroy(Message& message)
{
    message.envelope.source->count(Counter::dequeued) += 1;
    message.envelope.source->count(Counter::dequeued_bytes) += message.envelope.size;
    budget_.refund(message.charge);
    spare_storage_.keep(std::move(message.large), message.stored);
    backlog_.remove(message, completions());
    messages_.destroy(message);
    if (heap_usage_.should_trim()) [[unlikely]]
        return_memory();
}

// ---- The messages of collectives

// A collective may be just about to post the receive, and that spares the payload a detour.
Receive* Receiver::find_collective_receive(const Envelope& envelope)
{
    Receive* posted = collective_matcher_.find_receive(envelope);
    if (posted || !collectives_)
        return posted;
    collectives_->on_unexpected(envelope);
    if (envelope.source->has_ended())
        throw Error(FI_EIO, "it has been given up meanwhile");
    return collective_matcher_.find_receive(envelope);
}

void Receiver::purge(const std::function<bool(std::uint64_t)>& is_void)
{
    collective_matcher_.for_each_receive([&](Receive& posted) {
        if (is_void(posted.pattern.tag))
            withdraw_posted(posted, FI_ECANCELED);
    });
    collective_matcher_.messages().for_each([&](Message& message) {
        if (is_void(message.envelope.tag))
            take_unexpected(message, queue_->receives.make(ReceiveRequest{
                                         {}, {}, FI_COLLECTIVE | FI_DISCARD, nullptr}));
    });
}

void Receiver::on_unreachable(Peer& peer)
{
    collective_matcher_.for_each_receive([&](Receive& posted) {
        if (posted.pattern.source == &peer)
            withdraw_posted(posted, peer.error);
    });
}

} // namespace weft
