#include "cm/connection_manager.h"

#include <algorithm>

#include "base/log.h"
#include "base/os/backoff.h"
#include "cm/peer_handshake.h"

namespace weft {
namespace {

StreamPosition bytes_moved(const std::list<PeerConnection>& peers, std::size_t count)
{
    StreamPosition sum = 0;
    std::for_each_n(peers.begin(), count, [&](const PeerConnection& peer) {
        sum += peer.outbox.sent() + peer.inbound.processed;
    });
    return sum;
}

} // namespace

ConnectionManager::ConnectionManager(DataPath& data_path, Identity& identity,
                                     const Settings& settings)
    : data_path_(data_path), timeout_(settings.timeout), dialler_(data_path, identity, settings),
      acceptor_(
          data_path.control_sockets(), identity.take_listeners(),
          [this, &identity](IncomingConnection call, std::function<void()> on_ready) {
              return std::make_unique<PeerHandshake>(data_path_, identity, dialler_,
                                                     std::move(call), std::move(on_ready));
          },
          data_path.counters(), settings.timeout)
{}

Instant ConnectionManager::serve(Instant now)
{
    const Instant next = make_connections(now);
    if (data_path_.peer_table().has_many_leavers())
        data_path_.peer_table().forget_leavers();
    return next;
}

Instant ConnectionManager::make_connections(Instant now)
{
    WatchedSocket::handle_ready(data_path_.control_sockets());
    // First the answerer: a caller that is kept waiting can save a dial that has just failed.
    acceptor_.advance(now);
    const Instant next_keepalive = data_path_.take_keepalives(now);
    return std::min({watch_session(now), dialler_.advance(now), acceptor_.next_due(),
                     next_keepalive, data_path_.review_backlog(now)});
}

// A listener that is alive may still never get round to a request.
Instant ConnectionManager::watch_session(Instant now)
{
    const Session* session = data_path_.session();
    if (!session)
        return never;
    PeerConnection& peer = data_path_.peer_table().peers().front();
    if (peer.has_ended())
        return mourn(peer, now);
    if (now >= session->deadline()) {
        const ConnectRace* dial = dialler_.find(peer);
        data_path_.declare_dead(peer, FI_ETIMEDOUT,
                                concat("no connection has come about in ", timeout_,
                                       " (FI_WEFT_TIMEOUT)",
                                       dial ? concat(" (", dial->describe(), ")") : ""));
    }
    return session->deadline();
}

// A peer with several connections closes them in turn. What it sent before on the others should be
// read ahead of the errors of this one's receives.
Instant ConnectionManager::mourn(PeerConnection& peer, Instant now)
{
    constexpr std::chrono::milliseconds grace{100};
    if (peer.fails_receives)
        return never;
    receives_fail_at_ = std::min(receives_fail_at_, now + grace);
    if (now < receives_fail_at_)
        return receives_fail_at_;
    data_path_.engine().fail_receives(peer);
    return never;
}

void ConnectionManager::close()
{
    Engine& engine = data_path_.engine();
    std::list<PeerConnection>& peers = data_path_.peer_table().peers();
    engine.close();
    std::vector<PeerConnection*> owed;
    for (PeerConnection& peer : peers) {
        if (peer.is_self)
            engine.abandon(peer);
        engine.take_leave(peer);
        if (!peer.has_ended() && peer.has_undelivered())
            owed.push_back(&peer);
    }

    const std::size_t first_peers = peers.size();
    StreamPosition last_moved = 0;
    Backoff backoff;
    for (Instant deadline = Clock::now() + timeout_;;) {
        const Instant now = Clock::now();
        make_connections(now);
        if (data_path_.progress())
            backoff = {};
        // Later callers are seen out too, but must not keep the wait going.
        const StreamPosition moved = bytes_moved(peers, first_peers);
        if (std::exchange(last_moved, moved) != moved)
            deadline = now + timeout_;
        const auto remaining = std::count_if(peers.begin(), peers.end(),
                                             [&](PeerConnection& peer) { return !see_out(peer); });
        if (remaining == 0 || now >= deadline)
            break;
        backoff.pause();
    }

    for (PeerConnection* peer : owed) {
        if (peer->state == PeerState::failed)
            log::notice(concat(peer->label(), ": may have missed messages: ", peer->cause));
    }
    for (PeerConnection& peer : peers)
        complain_about(peer);
}

// Returns whether there is nothing more to do for the peer.
bool ConnectionManager::see_out(PeerConnection& peer)
{
    if (peer.state == PeerState::unconnected && !peer.has_undelivered() && !peer.has_incomplete())
        return true; // At most a query has asked for it.
    if (peer.state != PeerState::open)
        return !peer.is_wanted && peer.state != PeerState::interrupted;
    if (!peer.closing.is_output_closed || peer.outbox.unsent() > 0)
        return false;
    // A local peer's ring stays mapped, and so does this endpoint's pool, which must therefore not
    // be written again: the channel is kept to the end.
    if (!peer.connection && !peer.oob)
        return true;
    if (peer.connection &&
        !peer.resume.is_relayed) // Some proxies would end the opposite direction too.
        peer.connection->finish();
    if (!peer.is_all_delivered())
        return false;
    data_path_.engine().abandon(peer);
    data_path_.detach(peer);
    return true;
}

void ConnectionManager::complain_about(PeerConnection& peer)
{
    if (see_out(peer))
        return;
    const ConnectRace* dial = dialler_.find(peer);
    const std::string cause =
        dial ? concat("it cannot be reached (", dial->describe(), ")") : "it takes no more data";
    log::notice(concat(peer.label(), ": close gives up after ", timeout_, " (FI_WEFT_TIMEOUT): ",
                       cause, "; what was last sent to it is not delivered"));
}

} // namespace weft
