#include "worker/queue_listing.h"

namespace weft {
namespace {

using page::Waiting;

Waiting describe_waiting(std::uint64_t flags, const Peer* peer, std::uint64_t tag, std::size_t size)
{
    Waiting waiting{
        .flags = 0, .tag = tag, .ignore = 0, .size = size, .peer = {page::no_address, {}, {}}};
    if (flags & FI_TAGGED)
        waiting.flags |= Waiting::is_tagged;
    if (flags & FI_COLLECTIVE)
        waiting.flags |= Waiting::is_collective;
    if (peer)
        waiting.peer = peer->for_page();
    else
        waiting.flags |= Waiting::is_from_anyone;
    return waiting;
}

Waiting describe_waiting(const Receive& receive)
{
    Waiting waiting = describe_waiting(receive.flags, receive.pattern.source, receive.pattern.tag,
                                       receive.buffer.size());
    waiting.ignore = receive.pattern.ignore;
    return waiting;
}

Waiting describe_waiting(const Message& message)
{
    const Envelope& envelope = message.envelope;
    Waiting waiting =
        describe_waiting(envelope.flags, envelope.source, envelope.tag, envelope.size);
    waiting.flags |= Waiting::is_message;
    if (message.payload == Message::Payload::at_sender)
        waiting.flags |= Waiting::is_with_sender;
    return waiting;
}

// The receives of each of the three matchers get as many places, as do their messages and the
// sends.
constexpr std::size_t most_of_a_kind = page::most_listed / 7;

// These two append to the list at `count`, and return its new length.
std::size_t list_unmatched(const Receiver& receiver, page::Queues& queues, std::size_t count)
{
    std::size_t messages = 0;
    const auto list_until = [&](std::size_t end, const auto& list) {
        for (auto* item = list.front(); item && count < end; item = list.after(*item))
            queues.listed[count++] = describe_waiting(*item);
    };
    for (const Matcher* matcher : receiver.matchers()) {
        const std::size_t end = count + most_of_a_kind;
        for (const List<Receive>* receives : matcher->receives())
            list_until(end, *receives);
        const std::size_t first_message = count;
        list_until(count + most_of_a_kind, matcher->messages());
        messages += count - first_message;
    }
    queues.receive_count = receiver.receive_count();
    // A shared queue also holds the messages of other endpoints.
    queues.message_count = std::max(receiver.unexpected_count(), messages);
    return count;
}

std::size_t list_sends(EndpointPeers& endpoint, page::Queues& queues, std::size_t count)
{
    const Sender& sender = endpoint.engine().sender();
    queues.send_count = sender.rendezvous_count();
    if (!sender.has_rendezvous())
        return count;
    const std::size_t end = count + most_of_a_kind;
    for (const PeerConnection& peer : endpoint.peer_table().peers()) {
        if (peer.sender.has_taken())
            queues.is_transferring = 1;
        const List<Send>& sends = peer.sender.offered();
        for (const Send* send = sends.front(); send && count < end; send = sends.after(*send)) {
            Waiting waiting = describe_waiting(send->flags, &peer, 0, send->payload.size());
            waiting.flags |= Waiting::is_send;
            queues.listed[count++] = waiting;
        }
    }
    return count;
}

void list_collectives(const coll::Collectives* collectives, page::Queues& queues)
{
    std::size_t count = 0;
    if (collectives) {
        collectives->for_each_group([&](const coll::Group& group) {
            if (group.expects_input() && count < page::most_collectives)
                queues.collectives[count++] = group.oldest_operation();
        });
    }
    queues.collective_count = count;
}

} // namespace

void list_waiting(PollSet::Member& endpoint, page::Queues& queues)
{
    Engine& engine = endpoint.engine();
    queues.polls = endpoint.poll_set().polls();
    queues.missed_peeks = engine.receiver().missed_peeks();
    queues.is_asleep = endpoint.poll_set().is_awaited();
    queues.is_transferring = engine.receiver().has_incoming() ||
                             engine.initiator().records_in_use() > 0 ||
                             engine.dispatcher().has_direct_accesses() ||
                             engine.sender().records_in_use() > engine.sender().rendezvous_count();
    queues.first_peer =
        static_cast<std::uint64_t>(endpoint.peer_table().first_id().value_or(PeerKey{}));
    list_collectives(endpoint.collectives(), queues);
    queues.listed_count =
        list_sends(endpoint, queues, list_unmatched(engine.receiver(), queues, 0));
}

} // namespace weft
