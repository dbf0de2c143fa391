#include "cm/connection_manager.h"

#include <algorithm>

#include "base/log.h"
#include "cm/incoming_handshake.h"

namespace weft {

ConnectionManager::ConnectionManager(EndpointPeers& endpoint)
    : endpoint_(endpoint),
      acceptor_(
          endpoint.links().control(), endpoint.links().spare_descriptor(), endpoint.config(),
          [this](IncomingConnection incoming, std::function<void()> on_ready) {
              return std::make_unique<IncomingHandshake>(endpoint_, races_, std::move(incoming),
                                                         std::move(on_ready));
          },
          [this] { endpoint_.request_service(); })
{}

void ConnectionManager::take_over(IncomingConnection incoming)
{
    acceptor_.start_handshake(std::move(incoming));
    endpoint_.request_service();
}

Instant ConnectionManager::serve(Instant now)
{
    // First the acceptor: a peer that is kept waiting can save a race that has just failed.
    acceptor_.advance(now);
    const Instant next = std::min({watch_session(now), advance_races(now), acceptor_.next_due()});
    if (endpoint_.peer_table().has_many_leavers() && !closing_)
        endpoint_.peer_table().forget_leavers();
    return next;
}

Instant ConnectionManager::advance_races(Instant now)
{
    const auto is_over = [](const auto& entry) {
        return entry.second.is_over() || entry.first->has_ended();
    };
    std::erase_if(races_, is_over);
    for (auto& wanted = endpoint_.connect_requests(); !wanted.empty(); wanted.pop_front()) {
        if (PeerConnection* peer = wanted.front(); peer->is_connecting)
            races_.try_emplace(peer, *peer, now);
    }
    Instant next = never;
    for (auto& [peer, race] : races_)
        next = std::min(next, race.advance(now));
    std::erase_if(races_, is_over);
    return next;
}

// Empty if there is none.
std::string ConnectionManager::describe_race(PeerConnection& peer) const
{
    const auto found = races_.find(&peer);
    return found == races_.end() ? "" : concat(" (", found->second.describe(), ")");
}

// A listener that is alive may still never get round to a request.
Instant ConnectionManager::watch_session(Instant now)
{
    const MsgSession* session = endpoint_.session();
    if (!session)
        return never;
    PeerConnection& peer = endpoint_.peer_table().peers().front();
    if (peer.has_ended())
        return fail_receives_soon(peer, now);
    if (now >= session->deadline()) {
        endpoint_.declare_dead(peer, FI_ETIMEDOUT,
                               concat("no connection has come about in ", endpoint_.timeout(),
                                      " (FI_WEFT_TIMEOUT)", describe_race(peer)));
    }
    return session->deadline();
}

// A peer with several connections closes them in turn. What it sent before on the others should be
// read ahead of the errors of this one's receives.
Instant ConnectionManager::fail_receives_soon(PeerConnection& peer, Instant now)
{
    constexpr std::chrono::milliseconds grace{100};
    if (peer.fails_receives)
        return never;
    receives_fail_at_ = std::min(receives_fail_at_, now + grace);
    if (now < receives_fail_at_)
        return receives_fail_at_;
    endpoint_.engine().fail_receives(peer);
    return never;
}

// ---- Closing

void ConnectionManager::begin_close()
{
    if (closing_)
        return;
    Engine& engine = endpoint_.engine();
    std::list<PeerConnection>& peers = endpoint_.peer_table().peers();
    closing_ = Closing{{}, peers.size(), StallTimeout{endpoint_.timeout()}};
    engine.close();
    for (PeerConnection& peer : peers) {
        if (peer.is_self)
            engine.abandon(peer);
        engine.take_leave(peer);
        if (!peer.has_ended() && peer.has_undelivered())
            closing_->owed.push_back(&peer);
    }
}

bool ConnectionManager::has_closed()
{
    std::list<PeerConnection>& peers = endpoint_.peer_table().peers();
    StreamPosition moved = 0;
    std::for_each_n(peers.begin(), closing_->first_peers,
                    [&](const PeerConnection& peer) { moved += peer.bytes_moved(); });
    const auto remaining =
        std::ranges::count_if(peers, [&](PeerConnection& peer) { return !try_close(peer); });
    return remaining == 0 || closing_->stall.has_expired(moved);
}

// Returns whether there is nothing more to do for the peer.
bool ConnectionManager::try_close(PeerConnection& peer)
{
    if (peer.state == PeerState::unconnected && !peer.has_undelivered() && !peer.has_incomplete())
        return true; // At most a query has asked for it.
    if (peer.state != PeerState::open)
        return !peer.is_connecting && peer.state != PeerState::interrupted;
    if (!peer.closing.is_output_closed || peer.outbox.unsent() > 0)
        return false;
    // A kernel takes milliseconds to acknowledge the goodbye. Within a host it cannot be lost. A
    // server would wait once for each connection, whose client gets FI_SHUTDOWN even without it.
    const bool awaits_goodbye = !peer.connection->is_local() && !peer.is_sole;
    if (!peer.is_proxied()) // Some proxies would end the opposite direction too.
        peer.connection->finish(awaits_goodbye ? 0 : Engine::goodbye_size);
    if (!peer.is_all_delivered())
        return false;
    endpoint_.engine().abandon(peer);
    endpoint_.detach(peer);
    return true;
}

void ConnectionManager::report_undelivered()
{
    for (const PeerConnection* peer : closing_->owed) {
        if (peer->state == PeerState::failed)
            log::notice(concat(peer->label(), ": may have missed messages: ", peer->cause));
    }
    for (PeerConnection& peer : endpoint_.peer_table().peers()) {
        if (try_close(peer))
            continue;
        const std::string race = describe_race(peer);
        log::notice(concat(
            peer.label(), ": close gives up after ", endpoint_.timeout(),
            " (FI_WEFT_TIMEOUT): ", race.empty() ? "it takes no more data" : "it cannot be reached",
            race, "; what was last sent to it is not delivered"));
    }
}

} // namespace weft
