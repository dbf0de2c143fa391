// Passes what the links report on to the engine that each peer belongs to.
#pragma once

#include "cm/join_handshake.h"

namespace weft {

[[gnu::always_inline]] inline Engine& engine_of(Peer& peer)
{
    return PeerConnection::of(peer).owner.engine();
}

class PeerSink final : public Sink {
public:
    void on_bytes(Peer& peer, Bytes bytes) override
    {
        if (!peer.has_ended())
            engine_of(peer).on_bytes(peer, bytes);
    }
    BufferView destination(Peer& peer, std::size_t most,
                           std::span<iovec, iov_limit> storage) override
    {
        return engine_of(peer).destination(peer, storage, most);
    }
    void on_placed(Peer& peer, std::size_t size) override { engine_of(peer).on_placed(peer, size); }
    std::size_t latest_body_size(const Peer& peer) const override { return peer.inbound.body_size; }
    void on_disconnected(Peer& peer, std::string_view cause) override
    {
        engine_of(peer).on_disconnected(peer, cause);
    }
    void on_exception(Peer& peer, const std::exception& error) override
    {
        engine_of(peer).on_exception(peer, error);
    }
    void on_hangup(Peer& peer, std::string_view cause) override
    {
        PeerConnection& broken = PeerConnection::of(peer);
        broken.owner.interrupt(broken, cause);
    }
    void give_up(Peer& peer, std::string_view cause, Instant last_heard) override
    {
        PeerConnection& broken = PeerConnection::of(peer);
        broken.owner.interrupt(broken, cause);
        broken.resume.last_heard = last_heard;
        broken.resume.was_given_up = true;
    }
    void on_delivered(Peer& peer) override
    {
        if (peer.sender.awaits_link())
            engine_of(peer).ready_list().add_urgent(peer);
    }
    LinkCounters& counters_of(Peer& peer) override { return *peer.counters; }

    const LinkUser& user_of(Peer& peer) override { return PeerConnection::of(peer).owner.config(); }
    std::span<const SocketAddress> addresses_of(Peer& peer) override
    {
        // A relay may end one socket and not another, and acknowledges what it has yet to pass on.
        const ResumeState& resume = PeerConnection::of(peer).resume;
        return resume.is_relayed ? std::span<const SocketAddress>{} : resume.addresses;
    }
    PathManager& paths_to(Peer& peer) override
    {
        std::unique_ptr<PathManager>& paths = PeerConnection::of(peer).paths;
        return *(paths ? paths : paths = std::make_unique<PathManager>());
    }
    std::unique_ptr<Join> start_join(Peer& peer, const SocketAddress& address, JoinTicket ticket,
                                     Join::Handler on_end) override
    {
        return std::make_unique<JoinHandshake>(PeerConnection::of(peer), address, ticket,
                                               std::move(on_end));
    }
    StreamPosition bytes_sent(const Peer& peer) const override { return peer.outbox.sent(); }
    StreamPosition bytes_received(const Peer& peer) const override
    {
        return peer.inbound.processed;
    }
    void on_window_changed(Peer& peer) override
    {
        peer.set_path_window(PeerConnection::of(peer).connection->window());
    }
    void show_paths(Peer& peer, std::span<page::Path> paths) override
    {
        PeerConnection& shown = PeerConnection::of(peer);
        shown.rows.show_paths(shown.connection->link().id(), paths);
    }

    void on_range_read(Peer& peer, RangeRead& read, bool has_succeeded) override
    {
        engine_of(peer).on_range_read(peer, read, has_succeeded);
    }
    void on_room_to_read(Peer& peer) override { engine_of(peer).ready_list().add_urgent(peer); }
    void on_loan_released(Peer& peer, LoanId loan) override
    {
        engine_of(peer).on_loan_released(peer, loan);
    }
    void on_placement_broken(Peer& peer) override
    {
        engine_of(peer).target().on_placement_broken(peer);
    }

    void on_direct_access_done(Peer& peer) override { engine_of(peer).on_direct_access_done(peer); }
};

// The same inline for the shm link, where the engine can reply straight into the opposite ring.
struct RingSink {
    [[gnu::always_inline]] static void on_bytes(Peer& peer, Bytes bytes)
    {
        Engine& engine = engine_of(peer);
        if (Engine::may_be_one_sided(bytes)) {
            shm::Channel& channel = *PeerConnection::of(peer).short_path;
            shm::Writer& writer = channel.writer();
            writer.claim_next_slot(); // for the reply, or for the request that follows one
            if (Engine::may_be_request(bytes) &&
                engine.try_serve(peer, shm::Writer::InSlotOrHeap{writer}, bytes))
                return channel.wake_reader();
        }
        engine.on_bytes(peer, bytes);
    }
    static void on_bytes(Peer& peer, Bytes head, Bytes body)
    {
        engine_of(peer).on_bytes(peer, head, body);
    }
    static bool only_copies(const Peer& peer)
    {
        return peer.inbound.phase == Inbound::Phase::body && peer.inbound.destination->is_plain() &&
               peer.inbound.destination->remaining() > 0;
    }
    static void on_violation(Peer& peer, std::string_view cause)
    {
        engine_of(peer).on_violation(peer, cause);
    }
};

} // namespace weft
