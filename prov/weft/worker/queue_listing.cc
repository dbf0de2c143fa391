#include "worker/queue_listing.h"

namespace weft {
namespace {

using page::Waiting;

Waiting describe_waiting(std::uint64_t flags, const Peer* peer, std::uint64_t tag, std::size_t size)
{
    Waiting waiting{
        .flags = 0, .tag = tag, .ignore = 0, .size = size, .peer = {page::no_address, {}}};
    if (flags & FI_TAGGED)
        waiting.flags |= Waiting::is_tagged;
    if (flags & FI_COLLECTIVE)
        waiting.flags |= Waiting::is_collective;
    if (peer) {
        waiting.peer.address = peer->address;
        waiting.peer.name.assign(peer->name);
    } else {
        waiting.flags |= Waiting::is_from_anyone;
    }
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

} // namespace

void list_waiting(const Receiver& receiver, page::Queues& queues)
{
    const auto matchers = receiver.matchers();
    // Each matcher's receives, and its messages, get an equal share of the list.
    const std::size_t most_of_a_kind = page::most_listed / (2 * matchers.size());
    std::size_t count = 0;
    std::size_t messages = 0;
    const auto list_until = [&](std::size_t end, const auto& list) {
        for (auto* item = list.front(); item && count < end; item = list.after(*item))
            queues.listed[count++] = describe_waiting(*item);
    };
    for (const Matcher* matcher : matchers) {
        const std::size_t end = count + most_of_a_kind;
        for (const List<Receive>* receives : matcher->receives())
            list_until(end, *receives);
        const std::size_t first_message = count;
        list_until(count + most_of_a_kind, matcher->messages());
        messages += count - first_message;
    }
    queues.listed_count = count;
    queues.receive_count = receiver.receive_count();
    // A shared queue also holds the messages of other endpoints.
    queues.message_count = std::max(receiver.unexpected_count(), messages);
}

} // namespace weft
