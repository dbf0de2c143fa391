// The links that some endpoints share, and all the progress on them: polling, writing what the
// engines have queued, and sleeping. A poll costs what is active, not what exists, since it looks
// only at busy connections and at the one list of peers that have something to send.
//
// The endpoints that receive into one completion queue share a poll set. Any other has its own.
// Every call needs the lock, unless it says otherwise.
#pragma once

#include "base/os/progress_lock.h"
#include "coll/collectives.h"
#include "engine/engine_short_path.h"
#include "worker/alarm.h"
#include "worker/peer_sink.h"
#include "worker/reminders.h"
#include "worker/waker.h"

namespace weft {

class PollSet : public std::enable_shared_from_this<PollSet> {
    struct Busy;
    struct Waiting;
    struct Due;

public:
    // One endpoint of the set.
    class Member : public EndpointPeers,
                   public ListHook<>,
                   public ListHook<Busy>,
                   public ListHook<Waiting>,
                   public ListHook<Due> {
    public:
        PollSet& poll_set() const { return set_; }
        // Null until the endpoint has joined a group.
        coll::Collectives* collectives() const { return collectives_.get(); }
        void request_service() final;

    protected:
        Member(PollSet& set, EndpointConfig& config, const PeerTable::Options& addresses,
               MsgSession* session);
        ~Member();

        // Follows request_service(). Returns when to call again at the latest.
        virtual Instant serve(Instant now) = 0;
        // Its receiver has begun to hold a sender back.
        virtual void on_backlog() = 0;
        // It may have work that the ready list does not show.
        void mark_busy() { set_.busy_.include(*this); }

        std::unique_ptr<coll::Collectives> collectives_;

    private:
        friend PollSet;

        PollSet& set_;
        bool is_service_requested_ = false;
    };

    PollSet(std::shared_ptr<ProgressLock> lock, const Settings& settings);

    // These need no lock.
    const std::shared_ptr<ProgressLock>& lock() const { return lock_; }
    const Settings& settings() const { return settings_; }
    std::uint64_t polls() const { return polls_.load(std::memory_order_relaxed); }
    // Whether something has been accepted that has not left, as last seen.
    bool may_owe_output() const { return may_owe_output_.load(std::memory_order_relaxed); }
    bool may_block() const { return may_block_.load(std::memory_order_relaxed); }

    LinkSet& links() { return links_; }
    Alarm& alarm() { return alarm_; }
    // Those of an average member. Many connections need not mean many processes.
    std::size_t local_peers() const
    {
        return links_.local_peers() / std::max<std::size_t>(member_count_, 1);
    }

    // ---- For the application's thread.

    // Returns whether anything moved.
    [[gnu::always_inline]] bool poll(bool receives)
    {
        count_poll();
        bool has_moved = false;
        if (!ready_list_.empty() || alarm_.is_set()) [[unlikely]]
            has_moved = catch_up();
        has_moved |= receives && receive();
        if (ready_list_.has_delayed_acks() && ++delayed_polls_ % polls_in_a_pause == 0) [[unlikely]]
            ready_list_.release_acks(false);
        send_answers();
        if (reminders_.has_awaited() && (!has_moved || polls() % 64 == 0))
            reminders_.send_due();
        return has_moved;
    }
    // Follows a poll() that has completed nothing, since that may have stopped after one slot.
    void poll_rings_again();

    // Follows a call into a receiver, which may have answered an RTS.
    [[gnu::always_inline]] void send_answers()
    {
        if (ready_list_.is_urgent()) [[unlikely]]
            catch_up(Pass::urgent);
    }

    // The short path of poll(), for a reader whose queue is empty. It looks only at the shm rings,
    // and a message that it finds completes straight into the reader's `entries`. engine.h gives
    // the gain.
    [[gnu::always_inline]] bool try_find_input(shm::Channel*& found)
    {
        return (count_poll() & links_.channels().short_poll_mask()) != 0 && ready_list_.is_idle() &&
               links_.channels().try_find_input(found);
    }
    template <Search search>
    [[gnu::always_inline]] static bool try_take_message(shm::Channel& channel,
                                                        EntrySink auto& entries)
    {
        return channel.reader().try_take<sizeof(MessageFrame)>([&](
            Bytes bytes) __attribute__((always_inline)) {
            return engine_of(channel.peer()).try_take_small<search>(channel.peer(), bytes, entries);
        });
    }
    // The same for a collective's message, whose operation then takes its next step. It saves 450
    // instructions.
    [[gnu::always_inline]] bool try_advance_collective(shm::Channel& channel)
    {
        Peer& peer = channel.peer();
        auto& member = static_cast<Member&>(PeerConnection::of(peer).owner);
        Engine& engine = member.engine();
        const auto take_small = [&](Bytes bytes) __attribute__((always_inline))
        {
            return engine.try_take_collective(peer, bytes.data(),
                                              bytes.subspan(sizeof(MessageFrame)));
        };
        const auto take_split = [&](Bytes head, Bytes body) {
            return head.size() == sizeof(MessageFrame) &&
                   engine.try_take_collective(peer, head.data(), body);
        };
        if (!channel.reader().try_take<sizeof(MessageFrame)>(take_small) &&
            !channel.reader().try_take_with_extent(take_split))
            return false;
        channel.reader().take_wait();
        channel.wake_writer();
        member.collectives_->advance();
        if (!ready_list_.try_relax()) [[unlikely]]
            catch_up();
        wake_refused();
        return true;
    }
    // Whether the next slot may hold such a message.
    [[gnu::always_inline]] static bool may_hold_collective(shm::Channel& channel)
    {
        return channel.reader().peek<FramePrefix>().flags == frame_flag::collective;
    }
    // The same for a one-sided request or its answer, which has been waited for. It saves 100
    // instructions.
    [[gnu::always_inline]] bool try_take_one_sided(shm::Channel& channel)
    {
        const auto take = [&](Bytes bytes) __attribute__((always_inline))
        {
            RingSink::on_bytes(channel.peer(), bytes);
            return true;
        };
        if (!channel.reader().take_wait() || !channel.reader().try_take<sizeof(ReplyFrame)>(take))
            return false;
        channel.wake_writer();
        send_answers();
        wake_refused();
        return true;
    }
    [[gnu::always_inline]] static bool may_hold_one_sided(shm::Channel& channel)
    {
        return channel.reader().peek<FramePrefix>().type >= FrameType::write;
    }
    // The same for as many messages as there are, of any size.
    [[gnu::always_inline]] static void take_messages(shm::Channel& channel, EntrySink auto& entries)
    {
        shm::Reader& reader = channel.reader();
        Peer& peer = channel.peer();
        Engine& engine = engine_of(peer);
        const auto take_small = [&](Bytes bytes) __attribute__((always_inline))
        {
            return engine.try_take_small<Search::all>(peer, bytes, entries);
        };
        const auto take_split = [&](Bytes head, Bytes body) {
            return engine.try_take_split(peer, head, body, entries);
        };
        while (reader.has_input() &&
               (reader.try_take<sizeof(MessageFrame)>(take_small) ||
                reader.try_take_with_extent(take_split)) &&
               !reader.take_wait()) {
        }
        channel.wake_writer();
    }

    // Writes what the peer's connection takes. Returns whether that was anything.
    bool flush(PeerConnection& peer);
    // An urgent one leaves out routine ACKs, which can travel with what the application sends next,
    // and the copies of a bulk path, which would hold that up.
    enum class Pass : bool { full, urgent };
    // Sends what can be sent, and leaves the alarm on for the rest.
    bool catch_up(Pass pass = Pass::full);
    // Follows an operation that has not left yet, or has been refused with -FI_EAGAIN.
    void on_output_owed();
    void on_refused() { has_refused_ = true; }

    // Whatever there is to do after this makes the waker's descriptor readable. Returns whether
    // anything moved, in which case there may be more.
    bool prepare_to_sleep(const std::shared_ptr<Waker>& waker);
    // For one whose sleepers may no longer drive this set. Those that do prepare afresh.
    void forget(const std::shared_ptr<Waker>& waker);

    // ---- For the progress thread, and for closing.

    // A poll that does not count as the application's, and takes all that has come.
    bool progress();
    // Makes and ends connections. Returns when to call again at the latest.
    Instant serve(Instant now);
    // The same for another thread, which tells the progress thread if that time has come closer.
    void serve_in_passing(Instant now);
    // For all members at once, since progress for one is progress for all.
    void begin_exit();
    // Whether something that has been accepted, or asked for by a peer, has yet to leave.
    bool owes_output();
    // Whether more of some transfer is sure to come in.
    bool expects_input();
    // Whether the application waits to be woken, and so will see to whatever comes.
    bool is_awaited() const { return std::ranges::any_of(wakers_, &Waker::is_awaited); }
    // Peers pay for a set that may block. That ends between two calls with no sleep.
    void review_blocking();

    // Where all members complete their receives, if the short path may do that for them.
    const Completions* receive_queue = nullptr;
    // Whether other endpoints that receive there may join.
    bool is_shareable = false;
    // Under automatic progress: who looks after the set. A sleeper changes it without the lock.
    enum class Driver {
        application,       // It polls. The progress thread stays away unless the alarm rings.
        asking_for_thread, // It is going to sleep, so its last polls do not count.
        being_decided,     // The thread is visiting, and will notice a request with no alarm.
        thread,            // The thread sleeps on the links.
    };
    std::atomic<Driver> driver{Driver::application};

private:
    // A peer that sends nothing for so many gets the ACK that has been delayed.
    static constexpr unsigned polls_in_a_pause = 512;

    [[gnu::always_inline]] std::uint64_t count_poll()
    {
        const std::uint64_t count = polls() + 1;
        polls_.store(count, std::memory_order_relaxed);
        return count;
    }

    [[gnu::always_inline]] bool receive()
    {
        const RingSink sink;
        bool has_received = links_.channels().poll(sink);
        has_received |= !links_.is_all_local() && links_.poll_others();
        if (has_received)
            wake_refused();
        return has_received;
    }
    // A sender that has been refused may be asleep, and the room that it waits for leaves no trace
    // on the links once another thread has been there.
    void wake_refused()
    {
        if (has_refused_) [[unlikely]]
            wake_sleepers();
    }

    bool any_engine(bool (Engine::*holds)() const);
    bool flush_all(Pass pass = Pass::full);
    bool attend(PeerConnection& peer, Pass pass);
    bool advance_collectives();
    static bool await_transmission(PeerConnection& peer);
    void wake_sleepers() { std::ranges::for_each(wakers_, &Waker::wake); }
    void set_may_block(bool may_block);

    std::atomic<std::uint64_t> polls_{0};
    ReadyList ready_list_;
    Reminders reminders_{ready_list_};
    PeerSink sink_;
    LinkSet links_;
    Alarm alarm_;
    List<Member> members_;
    std::size_t member_count_ = 0;
    List<Member, Busy> busy_;       // those that each flush_all() has to look at
    List<Member, Waiting> waiting_; // the others that had work under way when last asked
    List<Member, Due> due_;         // those that serve() has to call
    Instant next_service_ = never;
    std::vector<std::shared_ptr<Waker>> wakers_; // that watch the links
    std::atomic<bool> may_block_{false};
    std::atomic<bool> may_owe_output_{false};
    unsigned catch_ups_ = 0;
    unsigned delayed_polls_ = 0;
    bool has_slept_ = false;
    bool has_refused_ = false;
    std::shared_ptr<ProgressLock> lock_;
    Settings settings_; // of its first member
};

} // namespace weft
