#include "engine/msg/budget.h"

namespace weft {

std::size_t Budget::fair_share() const
{
    return std::min(total_ / 4 / std::max<std::size_t>(peer_count_, 1), largest_fair_share);
}

bool Budget::use_credit(Peer& peer, std::size_t size, bool is_held)
{
    if (size <= credit_free_max)
        return false;
    if (size > peer.receiver.credit.remaining)
        throw Error(FI_EIO, "it sent ", size, " bytes with credit for ",
                    peer.receiver.credit.remaining);
    peer.receiver.credit.is_in_use = true;
    take_back(peer, size);
    if (is_held)
        spend(size);
    top_up(peer);
    return is_held;
}

void Budget::take_back(Peer& peer, std::size_t credit)
{
    peer.receiver.credit.remaining -= credit;
    granted_ -= credit;
    free_ += credit;
}

void Budget::grant(Peer& peer)
{
    GrantedCredit& granted = peer.receiver.credit;
    granted.is_in_use = true;
    // On a long path a busy sender waits for credit, and so never shows that it has too little.
    if (granted.window >= GrantedCredit::largest_near_window)
        granted.widen(peer.path_window);
    if (granted_ > total_ / 4)
        recall_idle_credit();

    std::size_t size = std::min(granted.window - granted.remaining, free_above(total_ / 2) / 4);
    if (const std::size_t fair = fair_share(); granted.remaining <= fair / 2)
        size = std::max(size, std::min(fair - granted.remaining, free_above(total_ / 4)));
    if (size < least_grant || !heap_usage_.allows(granted_ + size))
        return;
    free_ -= size;
    granted_ += size;
    granted.remaining += size;
    peer.ack.grant += size;
    peer.ack.is_owed = true;
    ready_list_.add(peer);
}

// A clock: a peer is idle if it has used no credit since the hand last passed it.
void Budget::recall_idle_credit()
{
    const std::size_t fair = fair_share();
    for (std::size_t looks = std::min(peers_looked_at, peer_count_); looks > 0; --looks) {
        Peer& peer = peers_.first();
        peers_.remove(peer);
        peers_.push_back(peer);
        GrantedCredit& granted = peer.receiver.credit;
        if (std::exchange(granted.is_in_use, false) || granted.is_recalled ||
            granted.remaining <= fair + fair / 2)
            continue;
        try {
            ready_list_.answer(peer, CountFrame{{FrameType::credit_recall}, fair});
        } catch (const std::bad_alloc&) { // The short paths must not throw, and this can wait.
            return;
        }
        granted.is_recalled = true;
        granted.window = GrantedCredit::first_window;
    }
}

void Budget::on_connected(Peer& peer)
{
    peers_.push_back(peer);
    ++peer_count_;
    grant(peer);
}

void Budget::on_returned(Peer& peer, std::uint64_t credit)
{
    GrantedCredit& granted = peer.receiver.credit;
    if (!std::exchange(granted.is_recalled, false) || credit > granted.remaining)
        throw Error(FI_EIO, "it returned ", credit, " bytes of credit that were not asked of it");
    take_back(peer, credit);
}

void Budget::on_ended(Peer& peer)
{
    if (peers_.is_listed(peer)) {
        peers_.remove(peer);
        --peer_count_;
    }
    take_back(peer, peer.receiver.credit.remaining);
}

} // namespace weft
