#include "worker/data_path.h"

#include "base/log.h"
#include "link/local_socket.h"

namespace weft {
namespace {

std::size_t payload_size(const SendRequest& request)
{
    return request.payload.size;
}

std::size_t payload_size(const RmaRequest& request)
{
    return request.size();
}

} // namespace

DataPath::DataPath(PollSet& set, EndpointConfig& config, const PeerTable::Options& addresses,
                   MsgSession* session, BacklogReview::Domain domain)
    : Member(set, config, addresses, session),
      datagrams_(config.identity.type() == EndpointType::datagram
                     ? std::make_unique<DatagramPath>(*this)
                     : nullptr),
      connection_manager_(*this), backlog_review_(*this, domain),
      is_polled_(datagrams_ || addresses.table.is_shared())
{
    if (is_polled_)
        links().also_poll(this);
}

DataPath::~DataPath()
{
    if (is_polled_)
        links().also_poll(nullptr);
}

bool DataPath::poll(bool)
{
    peer_table().keep_up();
    return datagrams_ && datagrams_->poll();
}

Instant DataPath::serve(Instant now)
{
    return std::min(connection_manager_.serve(now), backlog_review_.advance(now));
}

void DataPath::on_backlog()
{
    if (!backlog_review_.is_running())
        request_service();
}

// ---- Operations

void DataPath::open_if_self(PeerConnection& peer)
{
    if (peer.is_self && peer.state == PeerState::unconnected) {
        open_to_self(peer);
        poll_set().flush(peer); // grants itself credit
    }
}

template <class Request>
int DataPath::send_through_outbox(PeerConnection& peer, const Request& request)
{
    PollSet& set = poll_set();
    open_if_self(peer);
    // A program that only injects has not seen its next batch yet. One that posts long payloads for
    // a while would lose its core to the progress thread, and up to a tenth of its bandwidth.
    if (!peer.window.is_open() || (payload_size(request) > inject_size && set.alarm().is_near()))
        set.poll(true);
    const StreamPosition start = peer.outbox.end();
    const int result = engine().dispatcher().submit(peer, request);
    if (result == -FI_EAGAIN) {
        set.poll(true);
        set.on_refused();
        backlog_review_.on_refused();
        return result;
    }
    if (!peer.pending.direct.empty() && engine().ready_list().empty()) {
        mark_busy(); // It has gone by the direct path.
        return result;
    }
    if (!peer.connection ||
        !peer.connection->should_batch({peer.outbox.end() - start, payload_size(request),
                                        peer.outbox.unsent(), (request.flags & FI_MORE) != 0}))
        set.flush(peer);
    if (!engine().ready_list().empty() || engine().has_deferred_output()) {
        mark_busy();
        set.on_output_owed();
    }
    return result;
}

template int DataPath::send_through_outbox(PeerConnection&, const SendRequest&);
template int DataPath::send_through_outbox(PeerConnection&, const RmaRequest&);

void DataPath::start(std::unique_ptr<PendingOp>& operation)
{
    if (Peer* peer = operation->peer())
        open_if_self(PeerConnection::of(*peer));
    engine().start(operation);
    mark_busy();
    try {
        poll_set().catch_up();
    } catch (const std::exception& error) {
        log::warn(error.what()); // It has started, and leaves with the next progress.
    }
}

// ---- Collectives

coll::Collectives& DataPath::make_collectives()
{
    if (!collectives_) {
        const std::optional<std::uint64_t> host =
            links_on(SocketKind::local, config().settings) != 0 ? local_host_id() : std::nullopt;
        collectives_ = std::make_unique<coll::Collectives>(
            engine(), static_cast<DataPathOps&>(*this),
            host.value_or(load<std::uint64_t>(make_secret().data())));
        mark_busy();
    }
    return *collectives_;
}

bool DataPath::try_inject(Peer& peer, iovec payload, std::uint64_t tag, std::uint64_t data)
{
    return try_send(
        PeerConnection::of(peer),
        {{{&payload, 1}, payload.iov_len}, tag, data, FI_COLLECTIVE | FI_INJECT, nullptr});
}

bool DataPath::try_send_in_place(Peer& peer, const SendRequest& request)
{
    return try_send<shm::Writer::InSlotOrHeap>(PeerConnection::of(peer), request);
}

// ---- Ending in part

void DataPath::close_target()
{
    engine().report_to(nullptr, nullptr);
    for (PeerConnection& peer : peer_table().peers()) {
        while (peer.is_self && peer.state == PeerState::open && poll_set().flush(peer)) {
        }
    }
    for (const auto& [key, region] : engine().target().regions_in_use())
        withdraw(key, StartedAccesses::end);
    engine().target().close();
}

void DataPath::cancel_receives()
{
    engine().receiver().cancel_all();
    for (PeerConnection& peer : peer_table().peers())
        engine().receiver().cancel_incoming(peer);
}

void DataPath::withdraw(std::uint64_t key, StartedAccesses started)
{
    if (links().has_direct_paths()) {
        links().withdraw(config(), key, started);
        poll_set().alarm().set();
    }
}

} // namespace weft
