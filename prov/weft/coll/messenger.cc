#include "coll/messenger.h"

namespace weft::coll {

Peer& Messenger::peer_at(fi_addr_t address) const
{
    Peer* peer = find_peer(address);
    if (!peer)
        throw Error(FI_EINVAL, "the member at address ", address, " has left the address vector");
    return *peer;
}

void Messenger::send(Peer& peer, Tag tag, BufferView payload, std::uint64_t data,
                     CompletionHandler* handler) const
{
    const bool is_control = !tag.is_of_join() && tag.is_control();
    const std::uint64_t flags = (handler ? 0 : FI_INJECT) | (is_control ? op_flag::uncounted : 0);
    const SendRequest request{payload, tag.bits(), data, FI_COLLECTIVE | flags, handler};
    try {
        if (!is_control && data_path_.try_send_in_place(peer, request))
            return;
        // Past the dispatcher: the application's fences must not hold these up, and the limit on
        // operations bounds their number.
        if (peer.has_ended())
            engine_.sender().fail(peer, request, peer.error, peer.cause);
        else
            engine_.sender().start(peer, request);
        engine_.ready_list().hurry();
    } catch (const std::exception& error) {
        engine_.on_exception(peer, error);
        throw;
    }
}

void Messenger::receive(Peer& peer, Tag tag, BufferView buffer, CompletionHandler* handler) const
{
    try {
        if (peer.state == PeerState::unconnected)
            engine_.ready_list().add_urgent(peer);
        engine_.receiver().post(
            {buffer, {tag.bits(), 0, &peer}, FI_COLLECTIVE | (handler ? 0 : FI_DISCARD), handler});
    } catch (const std::exception& error) {
        engine_.on_exception(peer, error);
        throw;
    }
}

bool Messenger::may_answer(Peer& peer) const
{
    try {
        peer.answers.add(cache_line, peer.outbox);
    } catch (const Error& error) {
        engine_.on_exception(peer, error);
    }
    return !peer.has_ended();
}

void Messenger::run_callbacks()
{
    while (Callback* callback = callbacks_.front()) {
        callbacks_.remove(*callback);
        try {
            callback->run();
        } catch (...) {
            defer(*callback);
            throw;
        }
    }
}

} // namespace weft::coll
