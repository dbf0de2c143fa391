// What the receiver does for the messages of collectives alone.
#include "engine/msg/receiver.h"

namespace weft {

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
