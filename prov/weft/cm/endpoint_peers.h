// An endpoint's engine and peers, and how those get their connections and lose them. Every call
// needs the progress lock.
//
// A reconnect starts here. A link or its Keepalive reports a broken connection, the engine puts the
// peer on the ready list, and handle_disconnect() drops the connection and calls
// request_connection(). The connection manager then races the peer's addresses, and the handshake
// that wins calls attach() and open(), which resumes both streams.
#pragma once

#include <deque>

#include "cm/endpoint_config.h"
#include "cm/msg_session.h"
#include "cm/peers/peer_table.h"
#include "link/link_set.h"

namespace weft {

class EndpointPeers : NonMovable {
public:
    // Only a connected endpoint has a `session`.
    EndpointPeers(EndpointConfig& config, LinkSet& links, ReadyList& ready_list,
                  const PeerTable::Options& addresses, MsgSession* session);

    Engine& engine() { return engine_; }
    PeerTable& peer_table() { return peer_table_; }
    LinkSet& links() const { return links_; }
    EndpointConfig& config() const { return config_; }
    MsgSession* session() const { return session_; }
    Duration timeout() const { return config_.settings.timeout; }

    // Has the progress thread serve this endpoint's connection manager soon.
    virtual void request_service() = 0;

    // The peer needs a connection. The connection manager takes it out of connect_requests().
    void request_connection(PeerConnection& peer);
    std::deque<PeerConnection*>& connect_requests() { return connect_requests_; }

    // Gives the peer a connection, or throws. Then open() or detach() must follow.
    void attach(Link& link, ConnectParams params);
    // Starts the streams, or resumes them where the peer stands.
    void open(PeerConnection& peer, const ResumePoint& peers = {});
    void open_to_self(PeerConnection& peer);
    void detach(PeerConnection& peer);

    // Drops the peer's connection, if it has one, having taken in what has arrived.
    void interrupt(PeerConnection& peer, std::string_view cause);
    void declare_dead(PeerConnection& peer, int error, std::string_view cause);
    // For a peer on the ready list that is not open: reconnects it, or clears up after its end.
    void handle_disconnect(PeerConnection& peer);

    // One adapter's failure would make a line for every peer, so only the first goes to stderr.
    void report_link_fault(std::string_view text);

protected:
    ~EndpointPeers() = default;
    // Before the destructor: drops every connection, and whatever is under way on it.
    void drop_all() noexcept;

private:
    void drop_broken_connection(PeerConnection& peer);
    void on_ended(PeerConnection& peer);

    Engine engine_;
    PeerTable peer_table_;
    EndpointConfig& config_;
    LinkSet& links_;
    MsgSession* session_;
    std::deque<PeerConnection*> connect_requests_;
    bool has_reported_link_fault_ = false;
};

} // namespace weft
