#include "cm/endpoint_peers.h"

#include "base/log.h"

namespace weft {

EndpointPeers::EndpointPeers(EndpointConfig& config, LinkSet& links, ReadyList& ready_list,
                             const PeerTable::Options& addresses, MsgSession* session)
    : engine_(ready_list, config.settings.unexpected_max,
              load<std::uint64_t>(make_secret().data())),
      peer_table_(*this, engine_, config.identity, addresses), config_(config), links_(links),
      session_(session)
{}

void EndpointPeers::drop_all() noexcept
{
    try {
        engine_.close();
        for (PeerConnection& peer : peer_table_.peers())
            engine_.abandon(peer);
    } catch (const std::exception& error) {
        log::warn(error.what());
    }
    for (PeerConnection& peer : peer_table_.peers()) {
        engine_.ready_list().remove(peer);
        peer.connection.reset();
    }
    links_.forget(config_);
}

void EndpointPeers::request_connection(PeerConnection& peer)
{
    if (peer.is_connecting)
        return;
    connect_requests_.push_back(&peer);
    peer.is_connecting = true;
    request_service();
}

void EndpointPeers::attach(Link& link, ConnectParams params)
{
    PeerConnection& peer = PeerConnection::of(params.peer);
    peer.connection = link.connect(std::move(params));
    peer.short_path = peer.connection->short_path();
    peer.direct_path = peer.connection->direct_path();
    peer.bulk_path = peer.connection->bulk_path();
    peer.set_path_window(peer.connection->window());
    links_.review();
}

void EndpointPeers::open_to_self(PeerConnection& peer)
{
    Setup none;
    attach(links_[LinkId::self], {config_, peer, none, true, {}, {}, {}});
    open(peer);
}

void EndpointPeers::open(PeerConnection& peer, const ResumePoint& peers)
{
    const Link& link = peer.connection->link();
    ResumeState& resume = peer.resume;
    peer.is_connecting = false;
    resume.peers_serial = peers.serial;
    if (LinkFault& fault = resume.fault; fault.link == link.id()) {
        fault = {.was_reported = fault.was_reported};
    } else if (!fault.cause.empty() && !std::exchange(fault.was_reported, true)) {
        report_link_fault(concat(peer.label(), ": goes over ", link.type().name, ", since ",
                                 name_of(fault.link), " has failed: ", fault.cause));
    }

    LinkCounters& counters = peer.counters_on(link.id(), *config_.counters);
    if (peer.state == PeerState::unconnected) {
        engine_.on_connected(peer, link.type().traits, counters);
        if (session_)
            session_->on_connected();
    } else if (resume.note_resumption(peers.processed, peer.outbox, Clock::now()) < timeout()) {
        engine_.on_resumed(peer, link.type().traits, counters, peers.processed);
    } else {
        declare_dead(peer, FI_ETIMEDOUT,
                     concat("connections to it open, but have carried no data for ", timeout(),
                            " (FI_WEFT_TIMEOUT); check the path's MTU and firewalls"));
    }
}

void EndpointPeers::detach(PeerConnection& peer)
{
    peer.rows.for_each([](page::Row& row) { row.state = page::Row::State::disconnected; });
    peer.rows.hide_paths();
    peer.short_path = nullptr;
    peer.direct_path = nullptr;
    peer.bulk_path = nullptr;
    peer.connection.reset();
    links_.review();
}

void EndpointPeers::interrupt(PeerConnection& peer, std::string_view cause)
{
    if (!peer.connection)
        return;
    peer.connection->drain();
    engine_.on_disconnected(peer, cause);
    handle_disconnect(peer);
}

void EndpointPeers::declare_dead(PeerConnection& peer, int error, std::string_view cause)
{
    // No launcher notices a timeout, and MPI libraries do not show the text of an error entry.
    // A server is spared a line for each idle client that it loses.
    const bool may_lose = peer.state == PeerState::interrupted && peer.resume.had_data_in_flight;
    if (error == FI_ETIMEDOUT && (!session_ || may_lose))
        log::notice(concat(peer.label(), may_lose ? ": may have missed messages: " : ": ", cause));
    peer.is_connecting = false;
    engine_.on_dead(peer, error, cause);
    handle_disconnect(peer);
}

void EndpointPeers::handle_disconnect(PeerConnection& peer)
{
    if (peer.state == PeerState::interrupted && peer.connection)
        drop_broken_connection(peer);
    if (peer.has_ended()) {
        engine_.settle(peer);
        if (peer.connection && peer.closing.got_goodbye) {
            const AckFrame ack = Engine::ack_for(peer);
            peer.connection->answer_goodbye(peer.closing.may_answer_goodbye ? bytes_of(ack)
                                                                            : Bytes{});
        }
        detach(peer);
        if (!std::exchange(peer.has_left, true))
            on_ended(peer);
    } else {
        request_connection(peer);
    }
    engine_.ready_list().remove(peer);
}

void EndpointPeers::drop_broken_connection(PeerConnection& peer)
{
    const Connection& connection = *peer.connection;
    peer.resume.had_data_in_flight =
        peer.own_end > peer.outbox.released() && !peer.is_all_delivered();
    if (!connection.link().type().uses_socket) {
        LinkFault& fault = peer.resume.fault;
        fault.link = connection.link().id();
        fault.cause = connection.fault();
        if (fault.cause.empty() && peer.resume.is_stuck())
            fault.cause = "connections open, but carry no data";
    }
    if (connection.has_bad_buffer())
        engine_.on_dead(peer, FI_EFAULT, "a buffer for a transfer with it is not valid memory");
    else if (peer.closing.is_output_closed && peer.is_all_delivered())
        engine_.on_dead(peer, FI_ESHUTDOWN, "this endpoint has closed");
    else
        log::info(concat(peer.label(), ": reconnecting (", peer.cause, ")"));
    peer.resume.last_heard = Clock::now();
    peer.resume.was_given_up = false;
    detach(peer);
}

void EndpointPeers::on_ended(PeerConnection& peer)
{
    peer.is_connecting = false;
    if (session_)
        session_->on_ended(peer.error, concat(peer.label(), ": ", peer.cause));
    // With no connection of its own, the head of the peer's contexts would never find out.
    if (PeerConnection& head = *peer.head; head.state == PeerState::unconnected && !head.is_self)
        engine_.end_like(head, peer);
    if (peer.state == PeerState::failed)
        log::warn(concat(peer.label(), ": ", peer.cause));
    peer_table_.on_left();
    if (session_ || peer_table_.has_many_leavers())
        request_service();
}

void EndpointPeers::report_link_fault(std::string_view text)
{
    std::exchange(has_reported_link_fault_, true) ? log::warn(text) : log::notice(text);
}

} // namespace weft
