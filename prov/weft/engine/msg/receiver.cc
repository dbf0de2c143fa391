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
    overlaid_.messages().for_each(visit);
}

Receiver::Receiver(ReadyList& ready_list, std::size_t unexpected_max, const Backlog::Limits& limits,
                   std::uint64_t seed)
    : own_queue_(seed), overlaid_(seed), ready_list_(ready_list),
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

void Receiver::cancel_transfers(Peer& peer)
{
    peer.transfers.for_each([&](Transfer& transfer) {
        Receive*& receive = transfer.message ? transfer.message->taker : transfer.receive;
        if (!receive)
            return;
        Receive& drain = own_queue_.receives.make(ReceiveRequest{{}, {}, FI_DISCARD, nullptr});
        if (!transfer.message)
            transfer.destination = {};
        reporter_.complete_as_cancelled(*std::exchange(receive, &drain), transfer.envelope);
    });
    std::erase_if(peer.held_completions, [](const auto& entry) { return !entry.second.receive; });
    report_in_order(peer);
}

void Receiver::close()
{
    is_closed_ = true;
    cancel_all();
    for_each_message([&](Message& message) {
        if (message.payload == Payload::offered)
            decline(message);
    });
}

// ---- What peers send

void Receiver::on_message(Peer& peer, const MessageFrame& frame, Bytes payload)
{
    const Envelope envelope = count(any_envelope_of(peer, frame, payload.size()));
    if (Receive* posted = find_receive(envelope)) {
        use_credit(envelope, nullptr);
        return deliver(take_posted(*posted, envelope.size), envelope, ++peer.arrivals,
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
        deliver(take_posted(*posted, envelope.size), count(envelope), ++peer.arrivals,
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

Transfer& Receiver::on_message_start(Peer& peer, const MessageFrame& frame)
{
    const Envelope envelope = count(any_envelope_of(peer, frame, frame.prefix.body_size));
    if (Receive* posted = find_receive(envelope)) {
        use_credit(envelope, nullptr);
        return start_transfer(envelope, ++peer.arrivals, take_posted(*posted, envelope.size));
    }
    Message& message = hold(envelope, Payload::lost);
    use_credit(envelope, &message);
    return start_transfer(message);
}

void Receiver::on_offer(Peer& peer, const OfferFrame& frame)
{
    if (frame.size > max_message_size)
        throw Error(FI_EIO, "it offered a message of ", frame.size, " bytes");
    const Envelope envelope = count(any_envelope_of(peer, frame, frame.size));
    const bool lacked_credit =
        frame.size <= peer.link.eager_max && !(frame.prefix.flags & frame_flag::on_match);

    if (Receive* posted = find_receive(envelope)) {
        pull(envelope, ++peer.arrivals, frame.send_id, take_posted(*posted, envelope.size));
    } else {
        Message& message = hold(envelope, Payload::offered);
        message.send_id = frame.send_id;
        ++peer.open_offers;
        if (is_closed_)
            decline(message);
        else if (lacked_credit && heap_usage_.allows(frame.size))
            try_pull_early(message);
    }
    if (lacked_credit) {
        peer.allowance.widen();
        budget_.top_up(peer);
    }
}

Transfer& Receiver::on_chunk(Peer& peer, const ChunkFrame& frame)
{
    Transfer* transfer = pulls_.find(frame.transfer_id);
    if (!transfer || transfer->envelope.source != &peer)
        throw Error(FI_EIO, "it sent a chunk of transfer ", frame.transfer_id,
                    ", which is unknown");
    const std::uint32_t size = frame.prefix.body_size;
    if (frame.offset != transfer->arrived || size == 0 ||
        size > transfer->expected - transfer->arrived) {
        throw Error(FI_EIO, "it sent ", size, " bytes for offset ", frame.offset,
                    " of a transfer that stands at ", transfer->arrived, " of ",
                    transfer->expected);
    }
    return *transfer;
}

void Receiver::on_arrived(Transfer& transfer, std::size_t size)
{
    transfer.arrived += size;
    if (transfer.arrived == transfer.expected)
        end_transfer(transfer, Payload::held);
}

void Receiver::on_closing(Peer& peer)
{
    if (std::exchange(peer.unmatched_before_query, 0) > 0)
        ready_list_.answer(peer, FramePrefix{FrameType::matched});
    if (peer.open_offers == 0)
        return;
    for_each_message([&](Message& message) {
        if (message.envelope.source == &peer && message.payload == Payload::offered &&
            !try_pull_early(message))
            decline(message);
    });
}

void Receiver::on_ended(Peer& peer)
{
    while (Transfer* transfer = peer.transfers.front())
        end_transfer(*transfer, Payload::lost);
    if (std::exchange(peer.open_offers, 0) > 0) {
        for_each_message([&](Message& message) {
            if (message.envelope.source == &peer && message.payload == Payload::offered)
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
        return find_overlaid_receive(envelope);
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

void Receiver::deliver(Receive& receive, const Envelope& envelope, Arrival arrival,
                       const std::byte* payload)
{
    Cursor destination{receive.buffer.view()};
    destination.limit_to(envelope.size);
    destination.write({payload, envelope.size});
    complete(receive, envelope, arrival);
}

// ---- Unexpected messages

Message& Receiver::hold(const Envelope& envelope, Payload state)
{
    Peer& peer = *envelope.source;
    Message& message = messages_.make(*this, envelope, ++peer.arrivals, state);
    matcher_for(envelope.flags).add(message);
    backlog_.add(envelope);
    peer.unmatched += envelope.flags & FI_COLLECTIVE ? 0 : 1;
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
        deliver(receive, message.envelope, message.arrival, message.storage());
        break;
    case Payload::arriving:
        message.taker = &receive;
        expect_payload(message.envelope, message.arrival);
        return;
    case Payload::offered:
        --message.envelope.source->open_offers;
        pull(message.envelope, message.arrival, message.send_id, receive);
        break;
    case Payload::lost:
        complete_as_lost(receive, message.envelope, message.arrival);
        break;
    }
    destroy(message);
}

// Takes an offered payload in before it is matched, so that its send can complete.
bool Receiver::try_pull_early(Message& message)
{
    Peer& peer = *message.envelope.source;
    if (message.envelope.size > budget_.free() || !try_allocate_storage(message))
        return false;
    budget_.spend(message.envelope.size);
    message.is_charged = true;
    if (message.envelope.size == 0) {
        ready_list_.answer(peer, PullFrame{{FrameType::pull}, 0, message.send_id, 0});
        message.payload = Payload::held;
    } else {
        request(start_transfer(message), message.send_id);
    }
    --peer.open_offers;
    return true;
}

void Receiver::decline(Message& message)
{
    Peer& peer = *message.envelope.source;
    ready_list_.answer(peer,
                       PullFrame{{FrameType::pull, frame_flag::declined}, 0, message.send_id, 0});
    message.payload = Payload::lost;
    --peer.open_offers;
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
