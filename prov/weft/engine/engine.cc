// The life of a peer, from its connection to its end.
#include "engine/engine.h"

namespace weft {
namespace {

// A peer on a link that can lose bytes keeps them until it hears of them. It hears this often.
constexpr std::size_t report_interval = 8_KiB;

void schedule_report(Peer& peer)
{
    if (!peer.link.is_lossless)
        peer.inbound.report_at = peer.inbound.processed + report_interval;
}

} // namespace

Engine::Engine(std::size_t unexpected_max, std::uint64_t seed)
    : receiver_(agenda_, unexpected_max, seed)
{
    sender_.report_to(unread_);
    receiver_.report_to(unread_);
}

void Engine::on_connected(Peer& peer, const LinkTraits& link, LinkCounters& counters)
{
    peer.state = PeerState::open;
    peer.link = link;
    peer.counters = &counters;
    peer.count(Counter::peers) += 1;
    schedule_report(peer);
    sender_.on_connected(peer);
    receiver_.on_connected(peer);
    agenda_.add_urgent(peer);
}

void Engine::on_unreachable(Peer& peer, std::string_view cause)
{
    peer.error = FI_EHOSTUNREACH;
    peer.cause = cause;
    sender_.on_lost(peer);
    agenda_.remove(peer);
}

void Engine::on_disconnected(Peer& peer, std::string_view cause)
{
    if (peer.said_goodbye && peer.outbox.unsent() == 0)
        end(peer, PeerState::departed, FI_ESHUTDOWN, cause);
    else
        end(peer, PeerState::failed, FI_ECONNRESET, concat("it vanished (", cause, ")"));
}

void Engine::on_violation(Peer& peer, std::string_view cause)
{
    end(peer, PeerState::failed, FI_EIO, concat("its stream cannot be read on: ", cause));
}

void Engine::abandon(Peer& peer)
{
    end(peer, PeerState::departed, FI_ECANCELED, "this endpoint has closed");
    agenda_.remove(peer);
}

void Engine::end(Peer& peer, PeerState state, int error, std::string_view cause)
{
    if (peer.has_ended())
        return;
    peer.state = state;
    peer.error = error;
    peer.inbound.phase = Inbound::Phase::ignoring;
    agenda_.add_urgent(peer);
    if (state == PeerState::failed)
        peer.count(Counter::failures) += 1;
    peer.cause = cause;
    sender_.on_lost(peer);
    receiver_.on_ended(peer);
}

void Engine::stage(Peer& peer)
{
    if (peer.said_goodbye)
        return;
    if (peer.owes_status)
        write_status(peer);
    sender_.write_chunks(peer);
    if (is_closed_)
        write_farewell(peer);
}

void Engine::write_status(Peer& peer)
{
    peer.outbox.append(
        bytes_of(StatusFrame{{FrameType::status}, peer.inbound.processed, peer.unreported_grant}));
    peer.unreported_grant = 0;
    peer.owes_status = false;
    schedule_report(peer);
}

void Engine::write_farewell(Peer& peer)
{
    if (!peer.offered.empty()) {
        if (!peer.said_closing)
            peer.outbox.append(bytes_of(FramePrefix{FrameType::closing}));
        peer.said_closing = true;
    } else if (peer.streaming.empty()) {
        peer.outbox.append(bytes_of(FramePrefix{FrameType::goodbye}));
        peer.said_goodbye = true;
    }
}

void Engine::close()
{
    is_closed_ = true;
    sender_.report_to(unread_);
    receiver_.report_to(unread_);
    receiver_.close();
}

void Engine::take_leave(Peer& peer)
{
    // Payload that is still on its way in must not reach the application's buffers any more.
    peer.transfers.for_each([](Transfer& transfer) {
        transfer.destination = {};
        if (transfer.message && transfer.message->taker)
            transfer.message->taker->buffer = Buffer{{}};
    });
    if (peer.state == PeerState::open)
        agenda_.add_urgent(peer);
}

} // namespace weft
