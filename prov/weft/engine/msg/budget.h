// The bound on unexpected payload, and the credit that senders get from it.
//
// Every byte of the budget is free, or granted to one peer, or spent on one message. Large grants
// stop at half of the budget, and each peer's fair share may come out of the next quarter. A sender
// that has no credit sends an RTS, and the receiver clears it out of the rest. When grants run
// short, peers that are not using theirs are asked to return all but a fair share.
#pragma once

#include "base/os/heap_usage.h"
#include "engine/ready_list.h"

namespace weft {

class Budget {
public:
    Budget(ReadyList& ready_list, HeapUsage& heap_usage, std::size_t total)
        : ready_list_(ready_list), heap_usage_(heap_usage), total_(total), free_(total)
    {}

    std::size_t total() const { return total_; }
    std::size_t free() const { return free_; }

    // For a message that is held. `size` must be free.
    void spend(std::size_t size)
    {
        free_ -= size;
        heap_usage_.hold(size);
    }
    void refund(std::size_t size)
    {
        free_ += size;
        heap_usage_.release(size);
    }

    // Moves the credit that an eager payload has used to the message that holds it, or else frees
    // it. Returns whether the message has been charged. Throws if the peer had too little.
    bool use_credit(Peer& peer, std::size_t size, bool is_held);
    // Grants more, unless the peer has enough or none is spare.
    void top_up(Peer& peer)
    {
        if (peer.receiver.credit.is_low())
            grant(peer);
    }

    // For a peer that has had too little.
    void widen(Peer& peer)
    {
        peer.receiver.credit.widen(GrantedCredit::largest_near_window);
        top_up(peer);
    }

    void on_connected(Peer& peer);
    void on_returned(Peer& peer, std::uint64_t credit);
    void on_ended(Peer& peer);

private:
    static constexpr std::size_t least_grant = 1_KiB;
    static constexpr std::size_t largest_fair_share = 64_KiB;
    // With each grant. More than one, so that recalls keep ahead of grants.
    static constexpr std::size_t peers_looked_at = 4;

    std::size_t free_above(std::size_t floor) const { return free_ - std::min(free_, floor); }
    std::size_t fair_share() const;
    void take_back(Peer& peer, std::size_t credit);
    void grant(Peer& peer);
    void recall_idle_credit();

    ReadyList& ready_list_;
    HeapUsage& heap_usage_;
    std::size_t total_;
    std::size_t free_;
    std::size_t granted_ = 0;
    List<Peer, Creditor> peers_; // in the order in which they are looked at
    std::size_t peer_count_ = 0;
};

} // namespace weft
