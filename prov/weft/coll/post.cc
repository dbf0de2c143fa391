#include "coll/post.h"

#include "base/error.h"

namespace weft::coll {

Peer& Post::peer_at(fi_addr_t address) const
{
    Peer* peer = find_peer(address);
    if (!peer)
        throw Error(FI_EINVAL, "the member at address ", address, " has left the address vector");
    return *peer;
}

void Post::inject_in_full(Peer& peer, Tag tag, iovec payload, std::uint64_t data) const
{
    send(peer, tag, {{&payload, 1}, payload.iov_len}, data, nullptr);
}

void Post::send(Peer& peer, Tag tag, BufferView payload, std::uint64_t data,
                CompletionHandler* recipient) const
{
    const SendRequest request{payload, tag.bits(), data,
                              FI_COLLECTIVE | (recipient ? 0 : FI_INJECT), recipient};
    try {
        if (carrier_.try_send_in_place(peer, request))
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

void Post::receive(Peer& peer, Tag tag, BufferView buffer, CompletionHandler* recipient) const
{
    try {
        if (peer.state == PeerState::unconnected)
            engine_.ready_list().add_urgent(peer);
        engine_.receiver().post({buffer,
                                 {tag.bits(), 0, &peer},
                                 FI_COLLECTIVE | (recipient ? 0 : FI_DISCARD),
                                 recipient});
    } catch (const std::exception& error) {
        engine_.on_exception(peer, error);
        throw;
    }
}

bool Post::may_answer(Peer& peer) const
{
    try {
        peer.answers.add(cache_line, peer.outbox);
    } catch (const Error& error) {
        engine_.on_exception(peer, error);
    }
    return !peer.has_ended();
}

void Post::run_chores()
{
    while (Chore* chore = chores_.front()) {
        chores_.remove(*chore);
        try {
            chore->run();
        } catch (...) {
            schedule(*chore);
            throw;
        }
    }
}

} // namespace weft::coll
