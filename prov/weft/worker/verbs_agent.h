// An endpoint's use of the verbs link: opens it at the first need, decides in each handshake
// whether it carries the streams, and passes on to the engine what it brings.
#pragma once

#include "cm/peers/peer_connection.h"

namespace weft {

class VerbsAgent final : private verbs::Sink {
public:
    using Connection = std::unique_ptr<verbs::Connection>;

    VerbsAgent(const Settings& settings, std::span<const verbs::Adapter> adapters, Engine& engine,
               Poller<WatchedSocket>& control, LinkCounters& counters,
               std::function<void()> on_opened);

    // Null until some peer has needed it.
    verbs::Link* link() const { return link_.get(); }
    // Needs no lock.
    bool has_adapters() const { return !adapters_.empty(); }

    // For the dialler and for the answerer of a handshake over TCP, in which the peer has sent that
    // greeting. Null if verbs is not to be used, or cannot be.
    Connection expect(PeerConnection& peer, const Greeting& greeting,
                      const SessionKey& session_key);
    Connection call(PeerConnection& peer, const Greeting& greeting, const SessionKey& session_key,
                    const Rails& rails);

    // Throws ENOLINK, with the cause, unless the socket itself may carry the streams.
    void check_tcp_is_allowed(const PeerConnection& peer, const Greeting& greeting) const;

    // For a dialler whose peer has given up calling. If a call did come, this side was only slow,
    // and verbs gets another chance.
    static void on_unanswered(PeerConnection& peer, verbs::Connection& connection);

    // One adapter's failure would make a line for every peer, so only the first goes to stderr.
    void tell(std::string_view text);
    // Says why, if it would have been on verbs.
    void on_opened_on_tcp(PeerConnection& peer);

private:
    bool allows_tcp(const Greeting& greeting) const;
    template <class Make>
    Connection try_make(PeerConnection& peer, const Greeting& greeting, Make make);
    verbs::Link& opened_link();

    void on_bytes(Peer& peer, Bytes bytes) override { engine_.on_bytes(peer, bytes); }
    BufferView landing(Peer& peer, std::span<iovec, iov_limit> storage) override
    {
        return engine_.landing(peer, storage);
    }
    void on_landed(Peer& peer, std::size_t size) override { engine_.on_landed(peer, size); }
    void on_disconnected(Peer& peer, std::string_view cause) override
    {
        engine_.on_disconnected(peer, cause);
    }
    void on_delivered(Peer& peer) override
    {
        if (peer.sender.awaits_link())
            engine_.ready_list().add_urgent(peer);
    }
    bool is_written_by(const Peer& peer) const override { return Target::is_written_by(peer); }
    void on_landing_broken(Peer& peer) override { engine_.target().on_landing_broken(peer); }
    bool is_replying_from(const Peer& peer, Extent memory) const override
    {
        return Target::is_replying_from(peer, memory);
    }
    void on_direct_access_done(Peer& peer) override { engine_.on_direct_access_done(peer); }
    void on_direct_accesses_returned(Peer& peer) override
    {
        engine_.dispatcher().on_direct_accesses_returned(peer);
    }
    void on_exception(Peer& peer, const std::exception& error) override
    {
        engine_.on_exception(peer, error);
    }

    std::unique_ptr<verbs::Link> link_;
    const Settings& settings_;
    std::span<const verbs::Adapter> adapters_;
    Engine& engine_;
    Poller<WatchedSocket>& control_;
    LinkCounters& counters_;
    std::function<void()> on_opened_;
    std::optional<Error> failure_; // to open it
    Instant tries_again_at_;
    bool has_given_notice_ = false;
};

} // namespace weft
