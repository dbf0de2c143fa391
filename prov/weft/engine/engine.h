// One endpoint's protocol, as a state machine with no I/O and no clock.
//
// Bytes and news of connections go in through on_*(). What is to be sent comes out in the outboxes
// of the peers on the agenda: call stage(), hand the outbox to the link, and report with on_sent().
#pragma once

#include "engine/receiver.h"
#include "engine/sender.h"

namespace weft {

class Engine {
public:
    Engine(std::size_t unexpected_max, std::uint64_t seed);

    Sender& sender() { return sender_; }
    Receiver& receiver() { return receiver_; }
    Agenda& agenda() { return agenda_; }

    // What a new Peer is made from. Peers belong to the caller, who must abandon() each before
    // destroying it, and destroy it before the engine.
    Pool<Outbox::Block>& outbox_blocks() { return outbox_blocks_; }
    LinkCounters& no_link() { return no_link_; }

    void on_connected(Peer& peer, const LinkTraits& link, LinkCounters& counters);
    // Fails the sends that waited for a connection. The peer can be tried again.
    void on_unreachable(Peer& peer, std::string_view cause);

    // The five calls of a StreamSink.
    void on_bytes(Peer& peer, Bytes bytes);
    BufferView landing(Peer& peer, std::span<iovec, iov_limit> storage) const;
    void on_landed(Peer& peer, std::size_t size);
    void on_disconnected(Peer& peer, std::string_view cause);
    void on_violation(Peer& peer, std::string_view cause);

    // Writes what is due into an open peer's outbox.
    void stage(Peer& peer);
    void on_sent(Peer& peer, std::size_t size) { sender_.on_sent(peer, size); }

    // Ends all completions and all receiving. Sends go on: each peer that is then given to
    // take_leave() gets what it is owed, and a goodbye.
    void close();
    void take_leave(Peer& peer);
    // Drops whatever is under way with the peer. Only after close().
    void abandon(Peer& peer);

private:
    // In parser.cc.
    bool try_deliver(Peer& peer, Bytes frame);
    void parse_or_fail(Peer& peer, Bytes bytes);
    void parse(Peer& peer, Bytes bytes);
    std::size_t take_whole_message(Peer& peer, Bytes bytes);
    std::size_t take_header(Peer& peer, Bytes bytes);
    void on_header(Peer& peer);
    void on_body(Peer& peer, std::size_t size);
    void report_if_due(Peer& peer);
    void confirm(Peer& peer);

    void write_status(Peer& peer);
    void write_farewell(Peer& peer);
    void end(Peer& peer, PeerState state, int error, std::string_view cause);

    Agenda agenda_;
    Sender sender_{agenda_};
    Receiver receiver_;
    Pool<Outbox::Block> outbox_blocks_;
    bool is_closed_ = false;
    LinkCounters no_link_;
    Completions unread_; // stands in where there is no queue to report to
};

} // namespace weft
