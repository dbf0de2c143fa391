// How one endpoint's operations get from its engine onto the links of its poll set. Every call
// needs the progress lock.
#pragma once

#include "cm/connection_manager.h"
#include "worker/backlog_review.h"
#include "worker/datagram_path.h"
#include "worker/poll_set.h"

namespace weft {

class DataPath final : public PollSet::Member, private coll::DataPathOps, private Pollable {
public:
    DataPath(PollSet& set, EndpointConfig& config, const PeerTable::Options& addresses,
             MsgSession* session, BacklogReview::Domain domain);
    ~DataPath();

    ProgressLock& lock() const { return *poll_set().lock(); } // needs no lock
    ConnectionManager& connection_manager() { return connection_manager_; }
    bool has_datagrams() const { return datagrams_ != nullptr; }
    coll::Collectives& make_collectives();

    // Both return 0 or a negative FI_E* value.
    int send(PeerConnection& peer, const SendRequest& request)
    {
        if (try_send<shm::Writer::InSlotOrHeap>(peer, request))
            return 0;
        return datagrams_ ? datagrams_->send(peer, request) : send_through_outbox(peer, request);
    }
    int post_rma(PeerConnection& peer, const RmaRequest& request)
    {
        return try_rma<shm::Writer::InSlotOrHeap>(peer, request)
                   ? 0
                   : send_through_outbox(peer, request);
    }
    // The same for device memory, which the engine has to load before it begins a frame.
    int post_staged(PeerConnection& peer, const SendRequest& request)
    {
        return datagrams_ ? datagrams_->send(peer, request) : send_through_outbox(peer, request);
    }
    int post_staged(PeerConnection& peer, const RmaRequest& request)
    {
        return send_through_outbox(peer, request);
    }

    // The short paths, which write straight into a local peer's ring. By default they take what
    // fits one slot, and make no call. The engine's headers give what each saves.
    template <class Writer = shm::Writer::InSlot>
    [[gnu::always_inline]] bool try_send(PeerConnection& peer, const SendRequest& request)
    {
        shm::Channel* channel = peer.short_path;
        if (!channel ||
            !engine().sender().try_send_inline(peer, Writer{channel->writer()}, request))
            return false;
        channel->wake_reader();
        return true;
    }
    template <class Writer = shm::Writer::InSlot>
    [[gnu::always_inline]] bool try_rma(PeerConnection& peer, const RmaRequest& request)
    {
        shm::Channel* channel = peer.short_path;
        if (!channel ||
            !engine().initiator().try_start_inline(peer, Writer{channel->writer()}, request))
            return false;
        channel->wake_reader();
        return true;
    }

    // A triggered operation. If this throws, the operation is still the caller's.
    void start(std::unique_ptr<PendingOp>& operation);

    // Ends all access to regions, once the endpoint has done what it accepted for itself.
    void close_target();
    // Cancels the receives that are posted here, and those that peers are filling.
    void cancel_receives();
    // Ends the access to one region that adapters have.
    void withdraw(std::uint64_t key, StartedAccesses started);

private:
    Instant serve(Instant now) override;
    void on_backlog() override;
    // For datagrams, and for an address vector that other processes change.
    bool poll(bool) override;
    int fd() const override { return datagrams_ ? datagrams_->fd() : -1; }

    Peer* peer_at(fi_addr_t address) override { return peer_table().find(address); }
    bool try_inject(Peer& peer, iovec payload, std::uint64_t tag, std::uint64_t data) override;
    bool try_send_in_place(Peer& peer, const SendRequest& request) override;

    template <class Request>
    int send_through_outbox(PeerConnection& peer, const Request& request);
    void open_if_self(PeerConnection& peer);

    std::unique_ptr<DatagramPath> datagrams_; // first, since it takes the endpoint's sockets
    ConnectionManager connection_manager_;
    BacklogReview backlog_review_;
    bool is_polled_;
};

} // namespace weft
