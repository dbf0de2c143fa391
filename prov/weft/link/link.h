// The interface between the links and everything above them.
//
// A link carries one ordered stream of bytes in each direction between two endpoints, and knows
// nothing of the frames in it. Connection management finds and authenticates the peer on a socket,
// and agrees with it on a link. That link then turns the socket into a Connection.
//
// To add a link, give it a folder with a LinkType, a Link and a Connection, and list it in
// registry.cc and Makefile.inc. test/contract/unix_link/ is a plain example, and verbs/ has a
// longer Setup.
//
// Every call needs the progress lock of the endpoints that use the link.
#pragma once

#include "base/list.h"
#include "base/non_movable.h"
#include "base/published_counters.h"
#include "base/settings.h"
#include "link/keepalive.h"
#include "link/path_manager.h"
#include "link/socket.h"
#include "wire/bulk_path.h"
#include "wire/direct_path.h"
#include "wire/link_traits.h"
#include "wire/outbox.h"
#include "wire/session_key.h"
#include "wire/stripe.h"

namespace weft {

struct Peer; // the engine's; a link only passes it along
class Link;
namespace shm {
class Channel;
}

struct LinkUser;

// A handshake that adds a socket to a connection. Destroying it gives that up.
class Join {
public:
    // It is given the socket, or else an error. It may destroy the join.
    using Handler = std::function<void(Fd socket, const Error* error)>;

    virtual ~Join() = default;
    virtual int fd() const = 0;
};

// Where a link reports what happens on its connections.
class Sink {
public:
    // The next bytes of the peer's stream, cut anywhere. They are valid only during the call.
    virtual void on_bytes(Peer& peer, Bytes bytes) = 0;
    // For a link that can receive in place: where up to `most` of the next bytes belong, if that is
    // known, and how many it has put there.
    virtual BufferView destination(Peer& peer, std::size_t most,
                                   std::span<iovec, iov_limit> storage) = 0;
    virtual void on_placed(Peer& peer, std::size_t size) = 0;
    // Of the latest payload, which is the best guess at the next.
    virtual std::size_t latest_body_size(const Peer& peer) const = 0;

    // The connection has ended, and all that came on it has been handed over.
    virtual void on_disconnected(Peer& peer, std::string_view cause) = 0;
    // The peer has broken the link's protocol, or memory has run out.
    virtual void on_exception(Peer& peer, const std::exception& error) = 0;
    // These two drain and destroy the connection: do not call them from poll().
    virtual void on_hangup(Peer& peer, std::string_view cause) = 0;
    // The peer may not know yet. Its kernel gave its last sign of life at `last_heard`.
    virtual void give_up(Peer& peer, std::string_view cause, Instant last_heard) = 0;
    // Connection::transmitted() has advanced.
    virtual void on_delivered(Peer& peer) = 0;
    virtual LinkCounters& counters_of(Peer& peer) = 0;

    // For a link that adds sockets to a connection. There are no addresses if the peer cannot be
    // joined, and otherwise the first is where the connection leads.
    virtual const LinkUser& user_of(Peer& peer) = 0;
    virtual std::span<const SocketAddress> addresses_of(Peer& peer) = 0;
    virtual PathManager& paths_to(Peer& peer) = 0;
    virtual std::unique_ptr<Join> start_join(Peer& peer, const SocketAddress& address,
                                             JoinTicket ticket, Join::Handler on_end) = 0;
    virtual StreamPosition bytes_sent(const Peer& peer) const = 0;
    virtual StreamPosition bytes_received(const Peer& peer) const = 0;
    virtual void on_window_changed(Peer& peer) = 0;
    // For weft_stat, in place of those that it has shown before.
    virtual void show_paths(Peer& peer, std::span<page::Path> paths) = 0;

    // For a link with a BulkPath. If a read has failed, some of its bytes may have landed.
    virtual void on_range_read(Peer& peer, RangeRead& read, bool has_succeeded) = 0;
    // For one that offloads its reads: there may now be room for one that it has refused.
    virtual void on_room_to_read(Peer& peer) = 0;
    virtual void on_loan_released(Peer& peer, LoanId loan) = 0;
    // The connection has been cut while a write was being read into place.
    virtual void on_placement_broken(Peer& peer) = 0;

    // For a link with a DirectPath.
    virtual void on_direct_access_done(Peer& peer) = 0;

protected:
    ~Sink() = default;
};

// One of the endpoints that share a link. Links identify it by its pointer.
struct LinkUser {
    Settings settings;
    std::shared_ptr<PublishedCounters> counters;
};

// What a link prepares during a handshake. One that needs only the socket uses this class.
class Setup {
public:
    virtual ~Setup() = default;

    // These two go to the other side. Descriptors can cross only a local socket.
    virtual LinkAddress address() const { return {}; }
    virtual std::vector<int> files() const { return {}; }

    // On the passive side: whether the handshake can go on. Throws ENOLINK if the link has failed,
    // or ETIME if the peer has not answered on it, which may only mean that the peer is slow.
    virtual bool is_ready(Instant) { return true; }
    // On the active side, after such a timeout: whether any request of the peer did arrive.
    virtual bool was_reached() { return false; }
};

// What a handshake has agreed on.
struct ConnectParams {
    const LinkUser& user;
    Peer& peer;
    Setup& setup;
    bool is_active; // This side has made the connection.
    Fd socket;
    const LinkAddress& address; // as the passive side has confirmed it
    std::span<const Fd> files;  // that the other side has sent
};

// Both streams between an endpoint and one peer.
class Connection : public ListHook<>, NonMovable {
public:
    struct Written {
        std::size_t offered;
        std::size_t taken;
    };
    // An operation that has just gone into the outbox.
    struct Queued {
        std::size_t size; // of its frames
        std::size_t payload_size;
        std::size_t unsent; // with those frames
        bool has_fi_more;
    };

    Connection(Link& link, Peer& peer, bool is_local);
    virtual ~Connection();

    Link& link() const { return link_; }
    Peer& peer() const { return peer_; }
    bool is_local() const { return is_local_; }
    // 0 if it is not known.
    virtual pid_t peer_process() const { return 0; }

    // Takes what it can of the unsent bytes, and marks nothing as sent. With `is_awaited`, somebody
    // waits for is_delivered().
    virtual Written write(Outbox& outbox, bool is_awaited) = 0;
    // Whether that operation should wait for more.
    virtual bool should_batch(Queued) { return false; }
    // After a short write: makes the link's descriptor readable once there is room. Returns false
    // if there may be room already.
    virtual bool await_room() { return true; }

    // How many bytes may have to be on their way to fill the path, in either direction. It is 0
    // unless that crosses a TCP network.
    virtual std::size_t window() const { return 0; }
    // The peer has proved that the socket belongs to this connection. Returns false to refuse it.
    virtual bool try_join(JoinTicket /*ticket*/, Fd& /*socket*/) { return false; }

    // The peer has left a request unanswered, so its application is probably computing.
    virtual void on_peer_absent() {}

    // Hands over what has arrived on a connection that is about to be dropped.
    virtual void drain() {}
    // The peer has said goodbye, and may wait to hear that. `ack` is the frame that says so, or
    // empty if the stream is in the middle of another.
    virtual void answer_goodbye(Bytes /*ack*/) {}

    // ---- For a link that can lose bytes.

    // Whether the peer's host has all that has been written.
    virtual bool is_delivered() const { return true; }
    // How much of the stream would still arrive if this process ended.
    virtual StreamPosition transmitted(const Outbox& outbox)
    {
        return is_delivered() ? outbox.sent() : outbox.released();
    }
    // Nothing more will be written. The last `tail` bytes count as delivered once they have left.
    virtual void finish(std::size_t /*tail*/) {}
    // Tells when the connection has been silent for too long. Null if it would hang up instead.
    virtual Keepalive* keepalive() { return nullptr; }
    // Why it has broken, if that should be held against the link. Otherwise empty.
    virtual std::string fault() const { return {}; }
    // Whether it has broken on user memory that is not valid, so that reconnecting would not help.
    virtual bool has_bad_buffer() const { return false; }

    // ---- For a link that reaches into memory.

    virtual BulkPath* bulk_path() { return nullptr; }
    // For a bulk path that works on the caller's processor. Returns whether it has done any work.
    virtual bool advance_reads() { return false; }
    virtual DirectPath* direct_path() { return nullptr; }
    // The rings of the shm link, which the short paths use inline.
    virtual shm::Channel* short_path() { return nullptr; }

protected:
    // For write(): describes the next unsent bytes, having packed those of a generic datatype.
    static BufferView gather(Outbox& outbox, std::span<iovec> storage);

private:
    Link& link_;
    Peer& peer_;
    bool is_local_;
};

// A source of input that a completion queue polls, and on which a thread can sleep.
class Pollable {
public:
    // Returns whether anything moved. Connections must not be made or destroyed meanwhile. With
    // `shares_time` another link is waiting its turn.
    virtual bool poll(bool /*shares_time*/) { return false; }

    // While `may_block` is on, input that comes after await_input() makes fd() readable. That is
    // one descriptor from the first such call on, or -1 if nothing can come.
    virtual void set_may_block(bool /*may_block*/) {}
    virtual void await_input() {}
    virtual int fd() const { return -1; }

protected:
    ~Pollable() = default;
};

// The kind of socket on which a link's handshakes take place.
enum class SocketKind : std::uint8_t { none, local, tcp };

struct LinkContext {
    Sink& sink;
    // For rare events, such as a hangup. The progress thread runs the handlers.
    Poller<WatchedSocket>& control;
};

struct LinkType {
    const char* name;       // in FI_WEFT_LINKS, counters and logs
    const char* reach = ""; // for weft_info
    SocketKind socket = SocketKind::none;
    // It carries the streams on that socket itself, and so can stand in for a link that fails.
    bool uses_socket = false;
    // It calls Sink::on_delivered(), so nobody has to poll Connection::transmitted().
    bool reports_delivery = false;
    bool has_direct_path = false;
    LinkTraits traits{};
    // What keeps this process from using it, if anything does. ENODEV means absent hardware.
    std::optional<Error> (*check_available)(const Settings& settings) = nullptr;
    // Null for shm, which every LinkSet holds inline, and for a link that was not built.
    std::unique_ptr<Link> (*open)(const LinkContext& context, const Settings& settings) = nullptr;
};

// One link, as the endpoints of a poll set share it.
class Link : public Pollable {
public:
    Link(const LinkType& type, const LinkContext& context);
    virtual ~Link() = default;

    const LinkType& type() const { return type_; }
    LinkId id() const { return id_; }
    Sink& sink() const { return context_.sink; }
    Poller<WatchedSocket>& control() const { return context_.control; }
    std::size_t connection_count() const { return connection_count_; }
    std::size_t local_connection_count() const { return local_connection_count_; }

    // The active side of a handshake makes an offer, and the passive side answers it. `token` is a
    // secret that the two share for this handshake. ENOLINK from either lets the next link try.
    virtual std::unique_ptr<Setup> offer(const LinkUser&, const Credential& /*token*/)
    {
        return std::make_unique<Setup>();
    }
    virtual std::unique_ptr<Setup> answer(const LinkUser&, const Credential& /*token*/,
                                          const LinkAddress& /*offered*/)
    {
        return std::make_unique<Setup>();
    }
    virtual std::unique_ptr<Connection> connect(ConnectParams params) = 0;

    // This is asked again whenever a connection has come or gone.
    virtual bool needs_polls() const { return connection_count_ > 0; }
    // Stops polling the connections that have been quiet since the last two calls. The progress
    // thread calls it while the application is away, whose next polls would otherwise pay for them.
    virtual void park_quiet() {}
    // Follows each serving of the control sockets. Returns when to call again at the latest.
    virtual Instant on_timer(Instant /*now*/) { return never; }
    // Interrupts the connections that have been silent for too long. Returns whether any can be.
    bool check_keepalives(Instant now);

    // For a link with a DirectPath. Afterwards no peer of that user starts an access to the region
    // by it. It may wait for an adapter, but never for a peer's processor. A poll should follow
    // soon.
    virtual void withdraw(const LinkUser&, std::uint64_t /*key*/, StartedAccesses) {}
    // The user is closing, and its setups and connections are gone.
    virtual void forget(const LinkUser&) {}

private:
    friend Connection;

    const LinkType& type_;
    LinkId id_;
    LinkContext context_;
    List<Connection> connections_;
    std::size_t connection_count_ = 0;
    std::size_t local_connection_count_ = 0;
};

// In registry.cc. A link's id is its place here.
std::span<const LinkType* const> link_types();
// Fills `link_names` in base/counters.h.
void name_links();
const LinkType& type_of(LinkId link);
LinkId id_of(const LinkType& type);

// Of the links that the settings allow, those that use such a socket.
LinkMask links_on(SocketKind socket, const Settings& settings);
// The link after which such a socket is named, and whose counters record its rejected clients.
LinkId first_link_on(SocketKind socket);

} // namespace weft
