// The peers that need their link's attention: there is something to send, or they have ended.
//
// A peer whose link has long taken nothing is stalled. Such peers take turns, one in each pass, so
// that a poll costs the same however many have stopped reading.
#pragma once

#include "engine/peer.h"

namespace weft {

class ReadyList {
public:
    // For what can wait for the application's next call, and so perhaps travel with its reply.
    void add(Peer& peer)
    {
        peers_.include(peer);
        is_idle_ = false;
    }

    void add_urgent(Peer& peer)
    {
        if (peer.is_stalled) [[unlikely]]
            retry(peer);
        add(peer);
        is_urgent_ = peer.is_urgent = true;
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
        peers_.exclude(peer);
        peer.is_stalled = peer.is_urgent = false;
        peer.futile_passes = 0;
        is_idle_ = peers_.empty() && !is_urgent_;
    }

    // The peers for which Peer::owes_answer() may hold.
    List<Peer, Awaited>& awaited() { return awaited_; }

    // For work that belongs to no peer, such as that of a collective.
    void hurry()
    {
        is_urgent_ = true;
        is_idle_ = false;
    }

    // Ends that hurry. Returns false, having done nothing, if some peer needs attention too.
    bool try_relax()
    {
        if (!empty())
            return false;
        is_urgent_ = false;
        is_idle_ = true;
        return true;
    }

    bool empty() const { return peers_.empty() && stalled_.empty(); }
    bool is_urgent() const { return is_urgent_; }
    // Not urgent, and with no peers but stalled ones, in one test.
    bool is_idle() const { return is_idle_; }

    // One pass. `attend` may remove the peer that it is given, and returns whether anything moved.
    void attend_to_all(auto attend)
    {
        if (!stalled_.empty())
            retry(stalled_.first());
        is_urgent_ = false;
        is_idle_ = peers_.empty();
        peers_.for_each([&](Peer& peer) {
            if (attend(peer))
                peer.futile_passes = 0;
            else if (peers_.is_listed(peer) && ++peer.futile_passes >= passes_until_stalled)
                stall(peer);
        });
    }
    // Makes the next pass leave no peer out.
    void retry_stalled() { stalled_.for_each(std::bind_front(&ReadyList::retry, this)); }

    // ---- Delayed ACKs, as LinkTraits::frames_per_ack has them.

    using DelayedAcks = List<Peer, AckDelayed>;

    void on_ack_due(Peer& peer)
    {
        if (peer.link.frames_per_ack == 0) {
            peer.ack.is_owed = true;
            add(peer);
        } else if (peer.ack.frames < peer.link.frames_per_ack) {
            delayed_acks_.include(peer);
        } else {
            ack_now(peer); // It has had its chance to travel with a reply.
        }
    }
    bool has_delayed_acks() const { return !delayed_acks_.empty(); }
    // Ends the delay for all peers, or for those that have sent nothing since the last call.
    void release_acks(bool of_all)
    {
        delayed_acks_.for_each([&](Peer& peer) {
            const StreamPosition now = peer.inbound.processed;
            if (std::exchange(peer.ack.last_seen, now) != now && !of_all)
                return;
            delayed_acks_.remove(peer);
            if (peer.state == PeerState::open)
                ack_now(peer);
        });
    }

private:
    static constexpr unsigned passes_until_stalled = 1024;

    void stall(Peer& peer)
    {
        remove(peer);
        stalled_.push_back(peer);
        peer.is_stalled = true;
    }
    void retry(Peer& peer)
    {
        remove(peer);
        add(peer);
        peer.futile_passes = passes_until_stalled - 1;
    }

    List<Peer> peers_;
    List<Peer> stalled_;
    List<Peer, Awaited> awaited_;
    DelayedAcks delayed_acks_;
    bool is_urgent_ = false;
    bool is_idle_ = true;
};

} // namespace weft
