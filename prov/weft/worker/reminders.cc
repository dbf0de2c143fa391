#include "worker/reminders.h"

#include "cm/peers/peer_connection.h"

namespace weft {
namespace {

using namespace std::chrono_literals;

constexpr Duration between_reviews = 4us;
constexpr Duration local_patience = 20us;
constexpr Duration network_patience = 40us;
constexpr std::uint64_t most_lent_awaited = 4_MiB;
// By then the peer's thread has looked by itself.
constexpr Duration longest_patience = 250ms;

// At 1 GB/s, for the loans that the peer's adapter is reading. The peer says nothing meanwhile.
Duration time_for_loans(const Peer& peer)
{
    return 1ns * std::min(peer.link.offloads_reads ? peer.lender.bytes_in_demand() : 0,
                          most_lent_awaited);
}

Duration patience_with(const PeerConnection& peer)
{
    if (peer.link.is_lossless)
        return local_patience;
    const Duration in_flight = 1ns * (peer.outbox.end() - peer.outbox.released());
    return network_patience + 2 * peer.wake_socket.round_trip + in_flight + time_for_loans(peer);
}

// Returns when to wake it next.
Instant remind(PeerConnection& peer, Instant now)
{
    Silence& silence = peer.silence;
    if (silence.heard != peer.inbound.processed || silence.patience == Duration::zero())
        silence = {peer.inbound.processed, now, patience_with(peer)};
    // Messages that were lent only to save a copy can take the time of a slower network.
    if (peer.link.offloads_reads && !peer.holds_up_work()) {
        const Instant due = silence.since + 1ms + 8 * time_for_loans(peer);
        if (now < due)
            return due;
    }
    if (now - silence.since >= silence.patience && silence.patience <= longest_patience) {
        peer.wake_socket.wake();
        peer.count(Counter::wake_ups) += 1;
        peer.connection->on_peer_absent();
        silence.since = now;
        silence.patience *= 8;
    }
    return silence.patience <= longest_patience ? silence.since + silence.patience : never;
}

} // namespace

Instant Reminders::send_due()
{
    const Instant now = Clock::now();
    if (now < next_review_)
        return std::min(next_due_, now + local_patience);
    next_review_ = now + between_reviews;
    next_due_ = never;
    awaited_.for_each([&](Peer& awaited) {
        PeerConnection& peer = PeerConnection::of(awaited);
        const bool is_open = peer.state == PeerState::open;
        if (is_open && peer.wake_socket && peer.owes_answer() && !peer.is_moving_payload()) {
            next_due_ = std::min(next_due_, remind(peer, now));
            return;
        }
        peer.silence = {};
        if (!peer.owes_answer() || (is_open && !peer.wake_socket))
            awaited_.remove(peer);
    });
    return next_due_;
}

} // namespace weft
