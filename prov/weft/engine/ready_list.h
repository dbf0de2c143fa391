// The peers that need their link's attention: there is something to send, or they have ended.
#pragma once

#include "engine/peer.h"

namespace weft {

class ReadyList {
public:
    // For what can wait for the application's next call, and so perhaps travel with its reply.
    void add(Peer& peer)
    {
        if (!peers_.is_listed(peer))
            peers_.push_back(peer);
        is_idle_ = false;
    }

    void add_urgent(Peer& peer)
    {
        add(peer);
        is_urgent_ = true;
    }

    void ack_now(Peer& peer)
    {
        peer.ack.is_owed = true;
        add_urgent(peer);
    }

    // Queues a frame that flow control or the peer calls for, unless the stream has ended.
    void answer(Peer& peer, const auto& frame)
    {
        if (peer.closing.is_output_closed || peer.has_ended())
            return;
        peer.outbox.append(bytes_of(frame));
        add_urgent(peer);
    }

    void remove(Peer& peer)
    {
        if (peers_.is_listed(peer))
            peers_.remove(peer);
        is_idle_ = peers_.empty() && !is_urgent_;
    }

    // For work that belongs to no peer, such as that of a collective.
    void hurry()
    {
        is_urgent_ = true;
        is_idle_ = false;
    }

    bool empty() const { return peers_.empty(); }
    bool is_urgent() const { return is_urgent_; }
    // Empty and not urgent, in one test.
    bool is_idle() const { return is_idle_; }

    // `attend` may remove the peer that it is given.
    template <class Attend>
    void attend_to_all(Attend attend)
    {
        is_urgent_ = false;
        is_idle_ = peers_.empty();
        peers_.for_each(attend);
    }

private:
    List<Peer> peers_;
    bool is_urgent_ = false;
    bool is_idle_ = true;
};

} // namespace weft
