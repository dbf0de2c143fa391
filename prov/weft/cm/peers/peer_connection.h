// A peer of the engine, with its connection and what is needed to make the next.
#pragma once

#include "base/run_report.h"
#include "cm/resume_state.h"
#include "engine/engine.h"
#include "link/link.h"
#include "link/udp/link.h"
#include "link/wake_socket.h"

namespace weft {

class EndpointPeers;

// Where a datagram endpoint sends to a peer, and what it shows there.
struct DatagramRoute {
    udp::Route route;
    DatagramToken token;
};

// Of a peer that owes an answer. worker/reminders.cc keeps it.
struct Silence {
    StreamPosition heard = 0;
    Instant since;
    Duration patience{};
};

struct PeerConnection : Peer {
    PeerConnection(EndpointPeers& owner, Engine& engine)
        : Peer(engine.outbox_blocks(), engine.no_link()), owner(owner)
    {}

    static PeerConnection& of(Peer& peer) { return static_cast<PeerConnection&>(peer); }

    // Whether the kernel that acknowledges its bytes may be a proxy's.
    bool is_proxied() const { return resume.is_relayed && connection->link().type().uses_socket; }
    // Whether all of the stream has reached the peer's host. It must have a connection.
    bool is_all_delivered() const
    {
        if (outbox.released() == outbox.end() || outbox.unsent() > 0)
            return outbox.unsent() == 0;
        return !is_proxied() && connection->is_delivered();
    }
    // How much of the stream no longer depends on this process.
    StreamPosition bytes_transmitted() const
    {
        return connection ? connection->transmitted(outbox) : outbox.released();
    }

    // For a link that it is being connected on: marks its row there as connected, and returns that
    // row's counters. If the page has no row left, it returns those of the whole link.
    LinkCounters& counters_on(LinkId link, PublishedCounters& published)
    {
        if (link != LinkId::self)
            report_use_to_weft_run();
        page::Row* row = rows.open(published, link);
        if (!row)
            return published[link];
        row->context = context;
        row->state = page::Row::State::connected;
        label_rows();
        return row->counters;
    }
    // Follows a change of its address, name or label.
    void label_rows() const
    {
        rows.for_each([&](page::Row& row) { row.peer = for_page(); });
    }
    // From a handshake. What the application has said of the peer stands.
    void learn_label(const page::Label& claimed)
    {
        for (PeerConnection* peer : {this, head}) {
            if (peer->process_label.rank < 0)
                peer->process_label.rank = claimed.rank;
            if (peer->process_label.host.view().empty())
                peer->process_label.host = claimed.host;
        }
    }

    EndpointPeers& owner;
    PublishedCounters::Rows rows;       // what weft_stat shows of it
    std::unique_ptr<PathManager> paths; // once its stream has had a backlog
    std::unique_ptr<Connection> connection;
    shm::Channel* short_path = nullptr; // of that connection, if it has one
    PeersWakeSocket wake_socket;
    Silence silence;
    std::unique_ptr<DatagramRoute> datagram_route;
    bool is_self = false;
    bool is_sole = false;       // the one peer of an FI_EP_MSG endpoint
    bool is_connecting = false; // a connection has been asked for, and has no outcome yet
    bool has_left = false;      // it has ended, and that has been dealt with
    std::optional<Name> listed; // as the address vector has it
    std::optional<PeerKey> id;  // as its handshake gave it
    ResumeState resume;

    // Each context of a scalable peer has a PeerConnection of its own. That for context 0,
    // connected or not, stands for the whole endpoint: it alone has keys and addresses that lead to
    // it, and the others take its address.
    ContextId context = 0;
    PeerConnection* head = this;
    std::vector<PeerConnection*> other_contexts; // oldest first

private:
    friend class PeerTable;

    std::uint64_t number_ = 0;   // higher for a later peer
    std::vector<PeerKey> keys_;  // under which it is filed
    unsigned address_count_ = 0; // addresses that lead to it
    bool was_removed_ = false;   // from the address vector
    bool was_unused_ = false;    // at the last look
};

} // namespace weft
