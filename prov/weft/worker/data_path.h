// An engine joined to its links: the data path of one endpoint. Every call needs the progress lock.
#pragma once

#include <deque>

#include "base/published_counters.h"
#include "cm/session.h"
#include "coll/collectives.h"
#include "engine/engine_short_path.h"
#include "worker/alarm.h"
#include "worker/datagram_path.h"
#include "worker/endpoint_config.h"
#include "worker/verbs_agent.h"
#include "worker/waker.h"

namespace weft {

class DataPath final : private coll::DataPathOps {
public:
    // Only a connected endpoint has a `session`.
    DataPath(EndpointConfig& config, const PeerTable::Options& addresses, Session* session);
    ~DataPath();

    bool owes_output() const { return !ready_list_.empty() || engine_.has_deferred_output(); }
    Engine& engine() { return engine_; }
    PeerTable& peer_table() { return peer_table_; }
    VerbsAgent& verbs() { return verbs_; }
    Alarm& alarm() { return alarm_; }
    Session* session() const { return session_; }
    bool has_datagrams() const { return datagrams_ != nullptr; }
    PublishedCounters& counters() { return counters_; }
    Duration timeout() const { return settings_.timeout; }
    // The first is null until the second has been called.
    coll::Collectives* collectives() const { return collectives_.get(); }
    coll::Collectives& make_collectives();
    // Sockets that only the control path looks at.
    Poller<WatchedSocket>& control_sockets() { return control_sockets_; }

    // ---- For the application's thread.

    int send(PeerConnection& peer, const SendRequest& request)
    {
        if (try_send_directly<shm::Writer::InSlotOrHeap>(peer, request))
            return 0;
        return datagrams_ ? datagrams_->send(peer, request) : send_through_outbox(peer, request);
    }

    int access(PeerConnection& peer, const RmaRequest& request)
    {
        return try_access_directly<shm::Writer::InSlotOrHeap>(peer, request)
                   ? 0
                   : send_through_outbox(peer, request);
    }

    // A triggered operation. If this throws, the operation is still the caller's.
    void start(std::unique_ptr<PendingOp>& operation);

    // The short path: what fits one slot of a local peer's ring.
    [[gnu::always_inline]] bool try_send(PeerConnection& peer, const SendRequest& request)
    {
        return try_send_directly<shm::Writer::InSlot>(peer, request);
    }

    [[gnu::always_inline]] bool try_access(PeerConnection& peer, const RmaRequest& request)
    {
        return try_access_directly<shm::Writer::InSlot>(peer, request);
    }

    // Follows a call into the receiver, which may have answered an RTS.
    [[gnu::always_inline]] void send_answers()
    {
        if (ready_list_.is_urgent()) [[unlikely]]
            catch_up();
    }

    // Returns whether anything moved.
    [[gnu::always_inline]] bool poll(bool receives)
    {
        count_poll();
        bool has_moved = false;
        if (!ready_list_.empty() || alarm_.is_set()) [[unlikely]]
            has_moved = catch_up();
        has_moved |= receives && receive();
        send_answers();
        return has_moved;
    }

    // Follows a poll() that has completed nothing, since that may have stopped after one slot.
    void poll_rings_again();

    // The short path of poll(), for a reader whose queue is empty. The first call is as
    // shm::Link's. With the second, a small message completes straight into the reader's `entries`.
    [[gnu::always_inline]] bool try_find_input(shm::Channel*& found)
    {
        return (count_poll() & short_poll_mask_) != 0 && ready_list_.is_idle() &&
               shm_.try_find_input(found);
    }
    template <Search search>
    [[gnu::always_inline]] bool try_take_message(shm::Channel& channel, EntrySink auto& entries)
    {
        return channel.reader().try_take<sizeof(MessageFrame)>([&](
            Bytes bytes) __attribute__((always_inline)) {
            return engine_.try_take_small<search>(channel.peer(), bytes, entries);
        });
    }
    // The same for as many as there are, of any size.
    [[gnu::always_inline]] void take_messages(shm::Channel& channel, EntrySink auto& entries)
    {
        shm::Reader& reader = channel.reader();
        const auto take_split = [&](Bytes head, Bytes body) {
            return engine_.try_take_split(channel.peer(), head, body, entries);
        };
        while (reader.has_input() &&
               (try_take_message<Search::all>(channel, entries) ||
                reader.try_take_with_extent(take_split)) &&
               !reader.take_wait()) {
        }
        channel.wake_writer();
    }
    bool has_short_poll(const Completions& queue)
    {
        return !has_shared_addresses_ && &engine_.receiver().completions() == &queue;
    }
    // Whether that path sees all that can come.
    bool is_all_local() const { return !has_more_to_poll_ && tcp_.connection_count() == 0; }

    // Whatever there is to do after this makes the waker's descriptor readable. Returns whether
    // anything moved, in which case there may be more.
    bool prepare_to_sleep(const std::shared_ptr<Waker>& waker);
    // For one whose sleepers may no longer drive this data path. Those that do prepare afresh.
    void forget(const std::shared_ptr<Waker>& waker);

    // ---- For the progress thread, and for closing.

    bool progress();
    bool flush_all();
    void wake_refused();
    // Ends all access to regions, once the endpoint has done what it accepted for itself.
    void close_target();
    // Cancels the receives that are posted here, and those that peers are filling.
    void let_go_of_receives();
    // Ends the access to one region that adapters have, and with that all that is under way there.
    void withdraw(std::uint64_t key, const Region& region);
    // How often the application has polled. Needs no lock.
    std::uint64_t polls() const { return polls_.load(std::memory_order_relaxed); }
    // Whether something has been accepted that has not left, as last seen. Needs no lock.
    bool may_owe_output() const { return may_owe_output_.load(std::memory_order_relaxed); }
    // Whether the application waits to be woken, and so will see to whatever comes.
    bool is_awaited() const;
    // Peers pay for an endpoint that may block. That ends between two calls with no sleep.
    bool may_block() const { return may_block_.load(std::memory_order_relaxed); }
    void review_blocking();
    std::size_t local_peers() const
    {
        return shm_.channel_count() + tcp_.local_connection_count() + oobs_.local_count;
    }

    // ---- For making and ending connections.

    // Peers that have come to need a connection. The caller takes each out once it has a dial.
    std::deque<PeerConnection*>& wanted() { return wanted_; }
    void want(PeerConnection& peer);
    // For each proof and welcome, and from each.
    PrivateData own_note() const { return session_ ? session_->own_note() : PrivateData{}; }
    void on_note(const PrivateData& note) const
    {
        if (session_)
            session_->on_note(note);
    }
    const Fd& home_file() const { return shm_.home_file(); }
    // Each prepares a link for the peer, or throws. Then open() or detach() must follow.
    void attach_shm(PeerConnection& peer, Fd socket, shm::Side side, const Fd& rings,
                    const Fd& home);
    void attach_tcp(PeerConnection& peer, Fd socket);
    void attach_verbs(PeerConnection& peer, Fd socket, VerbsAgent::Connection connection,
                      const Rails& rails);
    void open(PeerConnection& peer, const ResumePoint& peers = {});
    void detach(PeerConnection& peer);
    // Drops the peer's TCP or verbs connection, if it has one, to make way for another.
    void interrupt(PeerConnection& peer, std::string_view cause);
    // Interrupts the connections that have been silent for too long. Returns when to call again.
    Instant take_keepalives(Instant now);
    // Sees to the senders that are held back. Returns when to call again.
    Instant review_backlog(Instant now);
    // What it has to know of the domain for that.
    void set_domain(RegionTable& regions, bool has_automatic_progress)
    {
        regions_ = &regions;
        activity_.has_automatic_progress = has_automatic_progress;
    }
    void declare_dead(PeerConnection& peer, int error, std::string_view cause);

private:
    // One poll in so many is a full one, which alone sees to the alarm and to every peer.
    static constexpr unsigned full_poll_period_with_one_peer = 256;
    static constexpr unsigned full_poll_period = 4;

    // The engine as the shm link sees it, which lets it reply straight into the opposite ring.
    struct LocalSink {
        [[gnu::always_inline]] void on_bytes(Peer& peer, Bytes bytes) const
        {
            if (Engine::may_be_one_sided(bytes)) {
                shm::Channel& channel = *PeerConnection::of(peer).channel;
                shm::Writer& writer = channel.writer();
                writer.claim_next_slot(); // for the reply, or for the request that follows one
                if (Engine::may_be_request(bytes) &&
                    engine.try_serve(peer, shm::Writer::InSlotOrHeap{writer}, bytes))
                    return channel.wake_reader();
            }
            engine.on_bytes(peer, bytes);
        }
        void on_bytes(Peer& peer, Bytes head, Bytes body) const
        {
            engine.on_bytes(peer, head, body);
        }
        void on_violation(Peer& peer, std::string_view cause) const
        {
            engine.on_violation(peer, cause);
        }

        Engine& engine;
    };

    template <class Way>
    [[gnu::always_inline]] bool try_access_directly(PeerConnection& peer, const RmaRequest& request)
    {
        shm::Channel* channel = peer.channel.get();
        if (!channel ||
            !engine_.initiator().try_start_inline(peer, Way{channel->writer()}, request))
            return false;
        channel->wake_reader();
        return true;
    }

    template <class Way>
    [[gnu::always_inline]] bool try_send_directly(PeerConnection& peer, const SendRequest& request)
    {
        shm::Channel* channel = peer.channel.get();
        if (!channel || !engine_.sender().try_send_inline(peer, Way{channel->writer()}, request))
            return false;
        channel->wake_reader();
        return true;
    }

    [[gnu::always_inline]] std::uint64_t count_poll()
    {
        const std::uint64_t count = polls() + 1;
        polls_.store(count, std::memory_order_relaxed);
        return count;
    }

    [[gnu::always_inline]] bool receive()
    {
        bool has_received = has_more_to_poll_ && receive_otherwise();
        has_received |= shm_.poll(local_sink_);
        if (tcp_.connection_count() > 0)
            has_received |= tcp_.poll(engine_, shm_.channel_count() > 0 || !oobs_.all.empty());
        return has_received;
    }
    Peer* peer_at(fi_addr_t address) override { return peer_table_.find(address); }
    bool try_inject(Peer& peer, iovec payload, std::uint64_t tag, std::uint64_t data) override;
    bool try_send_in_place(Peer& peer, const SendRequest& request) override;

    bool receive_otherwise(); // what `has_more_to_poll_` stands for

    template <class Request>
    int send_through_outbox(PeerConnection& peer, const Request& request);
    void open_if_self(PeerConnection& peer);
    void choose_full_poll_period();
    bool catch_up();
    bool flush(PeerConnection& peer);
    bool await_transmission(PeerConnection& peer);
    bool await_room(PeerConnection& peer);
    void tend_unopen(PeerConnection& peer);
    void drop_broken_connection(PeerConnection& peer);
    void on_ended(PeerConnection& peer);
    void for_each_descriptor(const std::function<void(int)>& visit);
    void on_verbs_opened();
    void set_may_block(bool may_block);
    struct Written {
        std::size_t offered;
        std::size_t taken;
    };
    Written write_unsent(PeerConnection& peer);
    std::size_t write(PeerConnection& peer, BufferView bytes);

    std::atomic<std::uint64_t> polls_{0};
    std::uint64_t short_poll_mask_ = full_poll_period - 1;
    bool has_shared_addresses_;
    bool has_more_to_poll_; // than shm and tcp: adapters, datagrams or a shared address vector
    shm::Link shm_;
    tcp::Link tcp_;
    Poller<WatchedSocket> control_sockets_;
    ReadyList ready_list_;
    Engine engine_;
    LocalSink local_sink_{engine_};
    VerbsAgent verbs_;
    OobChannel::Set oobs_;
    PeerTable peer_table_; // after all that its peers refer to
    std::unique_ptr<coll::Collectives> collectives_;
    Alarm alarm_;
    PublishedCounters& counters_;
    std::unique_ptr<DatagramPath> datagrams_;
    Session* session_;
    const Settings& settings_;
    std::deque<PeerConnection*> wanted_;
    Instant next_keepalives_;
    Instant next_review_ = never;
    Activity activity_;
    RegionTable* regions_ = nullptr;
    std::uint64_t polls_reviewed_ = 0;
    bool has_named_backlog_ = false;
    std::vector<std::shared_ptr<Waker>> wakers_; // that watch the links
    std::atomic<bool> may_block_{false};
    std::atomic<bool> may_owe_output_{false};
    unsigned catch_ups_ = 0;
    bool has_slept_ = false;
    bool has_refused_ = false;
};

} // namespace weft
