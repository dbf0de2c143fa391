#pragma once

#include "base/published_counters.h"
#include "cm/resume_state.h"
#include "engine/engine.h"
#include "link/shm/link.h"
#include "link/socket.h"
#include "link/tcp/link.h"
#include "link/udp/link.h"
#include "worker/oob_channel.h"

namespace weft {

struct DatagramWay {
    udp::Route route;
    Pass pass;
};

// A peer of the engine, joined to the link that reaches it.
struct PeerConnection : Peer {
    explicit PeerConnection(Engine& engine) : Peer(engine.outbox_blocks(), engine.no_link()) {}

    static PeerConnection& of(Peer& peer) { return static_cast<PeerConnection&>(peer); }

    // Both are for one that is connected.
    LinkKind link_kind() const
    {
        if (channel)
            return LinkKind::shm;
        if (oob)
            return LinkKind::verbs;
        return connection ? LinkKind::tcp : LinkKind::self;
    }
    bool is_on_this_host() const
    {
        return connection ? connection->is_local() : !oob || oob->is_local();
    }

    // Whether all of the stream over its TCP or verbs connection has reached the peer's host.
    bool is_all_delivered() const
    {
        if (outbox.released() == outbox.end() || outbox.unsent() > 0)
            return outbox.unsent() == 0;
        return (oob || !resume.is_relayed) && has_link_delivered();
    }

    // Whether that holds for what has been sent so far, as far as its link can tell.
    bool has_link_delivered() const
    {
        return oob ? oob->is_delivered() : connection && connection->is_delivered();
    }
    // How much of the stream no longer depends on this process.
    StreamPosition bytes_transmitted() const
    {
        if (connection)
            return outbox.sent() -
                   std::min<StreamPosition>(connection->untransmitted(), outbox.sent());
        return oob && oob->connection().is_delivered() ? outbox.sent() : outbox.released();
    }

    // For a link that it is being connected on: marks its row there as connected, and returns that
    // row's counters. If the page has no row left, it returns those of the whole link.
    LinkCounters& counters_on(LinkKind kind, PublishedCounters& published)
    {
        PublishedCounters::Row& row = rows[static_cast<std::size_t>(kind)];
        if (!row && !(row = published.open_row(kind)))
            return published[kind];
        row->context = context;
        row->state = page::Row::State::connected;
        label_rows();
        return row->counters;
    }
    // Follows a change of its address or name.
    void label_rows() const
    {
        for (const PublishedCounters::Row& row : rows) {
            if (row) {
                row->peer.address = address;
                row->peer.name.assign(name);
            }
        }
    }

    // What weft_stat shows of it, by LinkKind. Null for a link that it has no row on.
    std::array<PublishedCounters::Row, link_names.size()> rows;
    std::unique_ptr<WatchedSocket> lifeline; // with a channel: hangs up when the peer is gone
    std::unique_ptr<shm::Channel> channel;
    std::unique_ptr<tcp::Connection> connection;
    std::unique_ptr<OobChannel> oob;
    std::unique_ptr<DatagramWay> datagram_way;
    bool is_self = false;
    bool is_sole = false;       // of a connected endpoint
    bool is_wanted = false;     // a connection has been asked for, and has no outcome yet
    bool has_left = false;      // it has ended, and that has been dealt with
    std::optional<Name> listed; // as the address vector has it
    std::optional<PeerKey> id;  // as its handshake gave it
    ResumeState resume;

    // Each context of a scalable peer is a peer of its own. That for context 0, connected or
    // not, stands for the whole endpoint: it alone has keys and routes, and the others take its
    // address.
    ContextId context = 0;
    PeerConnection* head = this;
    std::vector<PeerConnection*> other_contexts; // oldest first

    // The peer table's.
    std::uint64_t number = 0;  // higher for a later peer
    std::vector<PeerKey> keys; // under which it is filed
    unsigned routes = 0;       // addresses that lead to it
    bool was_removed = false;  // from the address vector
    bool was_unused = false;   // at the last look
};

} // namespace weft
