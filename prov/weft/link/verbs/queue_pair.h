// One RC queue pair: its work requests, its credits, and the packets that have arrived on it.
#pragma once

#include "base/counters.h"
#include "link/verbs/credits.h"
#include "link/verbs/rail.h"
#include "mem/cursor.h"
#include "wire/direct_path.h"

namespace weft::verbs {

class QueuePair;

// What a queue pair knows of the connection that it belongs to.
class QueuePairOwner {
public:
    LinkCounters& counters() const { return *counters_; }
    bool has_ended() const { return has_ended_; }

    // The connection has work to do.
    virtual void schedule() = 0;
    virtual void on_open() = 0;
    virtual void on_failure(const QueuePair& qp, bool was_open, std::string_view cause) = 0;
    // Of room or credit, on a starter.
    virtual void on_shortage(const QueuePair& qp) = 0;

protected:
    explicit QueuePairOwner(LinkCounters& counters) : counters_(&counters) {}
    ~QueuePairOwner() = default;

    LinkCounters* counters_;
    bool has_ended_ = false;
};

// Of a queue pair's work requests, from 1. They finish in this order.
using RequestNumber = std::uint64_t;

class QueuePair final : QueuePairHandler, NonMovable {
public:
    enum class State : std::uint8_t {
        connecting,
        accepted, // and waiting for the peer's first packet, before which iWARP allows none
        open,
        failed,
    };

    // Requests that go to the adapter together, when this ends. There must be room for them.
    class Batch : NonMovable {
    public:
        explicit Batch(QueuePair& qp) : qp_(qp) {}
        ~Batch()
        {
            if (count_ > 0)
                post();
        }

        QueuePair& qp() const { return qp_; }

        // Each copies `size` bytes. may_send() or may_copy() must hold for them.
        void send(PacketKind kind, Cursor& from, std::size_t size);
        void send(PacketKind kind, Bytes body = {});
        void write_copy(Cursor& from, std::size_t size, std::uint64_t address, std::uint32_t key);

        // The rest make the queue pair learn when they have finished.
        void move(ibv_wr_opcode direction, const ibv_sge& local, std::uint64_t address,
                  std::uint32_t key);
        void update(const DirectAtomic& atomic, const ibv_sge& result, std::uint64_t address,
                    std::uint32_t key);
        // Reads a word of the peer's. A read passes nothing that was posted before it, even on the
        // target's bus, so this proves that all that is in memory.
        void flush();
        // The window has `key` once this has been posted.
        void bind(ibv_mw& window, std::uint32_t key, const ibv_mw_bind_info& memory);
        void invalidate(std::uint32_t key);
        void signal() { is_signalled_ = true; }

    private:
        static constexpr std::size_t longest = 32;
        static constexpr std::size_t longest_inline = 128;
        friend QueuePair;

        ibv_send_wr& add(ibv_wr_opcode opcode, const ibv_sge& local = {});
        ibv_send_wr& add_copy(ibv_wr_opcode opcode, Bytes prefix, Cursor& from, std::size_t size);
        void post();

        QueuePair& qp_;
        std::size_t count_ = 0;
        bool is_signalled_ = false;
        bool binds_ = false;
        std::array<ibv_send_wr, longest> requests_;
        std::array<ibv_sge, longest> pieces_;
        std::array<std::array<std::byte, longest_inline>, longest> inlined_;
    };

    // `place` is the index of the active side's rail.
    QueuePair(QueuePairOwner& owner, Rail& rail, std::size_t place, QpRole role);
    ~QueuePair();

    Rail& rail() const { return rail_; }
    std::size_t place() const { return place_; }
    QpRole role() const { return role_; }
    QpId id() const { return role_ == QpRole::starter ? 0 : static_cast<QpId>(place_ + 1); }
    State state() const { return state_; }

    // ---- For the connection manager.

    ibv_qp& get() const { return *queue_pair_; }
    CmPrivateData private_data(const CmTokens::Token& token);
    // Once it can take receives, and before it gets any. Throws if it cannot go on.
    void prepare();
    void learn(const CmPrivateData& peers);
    // On iWARP, from a connect until its event. Stopping or destroying it would wait for that,
    // perhaps for minutes, so its set leaves it alone.
    bool is_held_by_kernel = false;
    void on_accepted() { state_ = State::accepted; }
    void on_established();

    // ---- For the connection.

    // If the starter fails one of these three, its set wishes for more.
    bool has_room_for(std::size_t requests) const;
    bool may_send(std::size_t size) const;
    bool has_credit() const;
    std::size_t largest_packet() const { return packet_size - prefix_size_; }
    bool may_copy(std::size_t size, std::size_t count = 1) const;
    // Sends credit if the peer needs it. Returns false if that has to be tried again.
    bool update_credits() { return !(credits_.has_demand() || owes_packet()) || send_credits(); }

    // Buffers for what RDMA reads and atomics fetch.
    bool reserve_sinks(std::size_t count);
    BufferPtr take_sink() { return (iwarp_ ? iwarp_->sinks : rail_.buffers()).take(); }
    // Whether a write can pass an earlier one on the peer's bus.
    bool reorders_writes() const { return peers_.is_relaxed != 0; }

    RequestNumber last_request() const { return added_; }
    bool has_finished(RequestNumber request) const { return request <= finished_; }
    // Whether it has failed since the peer turned down the key of this request or an earlier one.
    bool was_refused_by(RequestNumber request) const { return is_refused_ && finished_ < request; }

    // ---- Suspensions, which Grants explains. Only the starter has them.

    // Once, before the first. Returns false if the rail has no room.
    bool try_enable_suspensions();
    // Safe for any thread, and allocates nothing. The one before must be over.
    void post_suspension(std::uint64_t number) const noexcept;
    // Whether that is in the peer's memory. Safe for any thread.
    bool has_echo() const { return words().local.echoes[control_.index] != 0; }
    void forget_echo() const { words().local.echoes[control_.index] = 0; }
    // Whether the requests of so many have left the send queue.
    bool has_retired(std::uint64_t suspensions) const
    {
        return retired_suspensions_ == suspensions;
    }
    std::uint64_t peers_suspension() const
    {
        return words().suspensions[control_.index] - suspension_base_;
    }

    // ---- Receiving and ending.

    // Gives `visit` the kind and the body of the next packet. Returns false if none is waiting.
    bool try_take_packet(auto visit)
    {
        if (arrived_.empty())
            return false;
        const BufferPtr packet{&arrived_.first()};
        arrived_.remove(*packet);
        visit(packet->kind, Bytes{packet->data, packet->size}.subspan(prefix_size_));
        credits_.on_read();
        return true;
    }
    // The peer's stream has left it, so that only credits will come.
    void on_stream_left();
    bool has_heard() const { return has_heard_; }

    // Afterwards the adapter does nothing more for it.
    void stop();
    // Stops and destroys it, and collects all that it has done. Its windows must be gone.
    void halt();

    void fail(std::string_view cause) override;

private:
    struct Iwarp {
        explicit Iwarp(const ProtectionDomain& domain) : sinks(domain, domain.sink_access()) {}

        // Its own, since the peer can write to those that it has been asked to fill.
        BufferPool sinks;
        // siw completes a send ahead of the reads before it, so those are tracked by themselves.
        std::vector<RequestNumber> reads; // oldest first; has room for all
        RequestNumber latest_completed = 0;
    };

    void on_completion(const ibv_wc& completion, BufferPtr packet) override;
    void on_access_error() override;
    void on_packet(const ibv_wc& completion, BufferPtr packet);
    void on_finished(RequestNumber request);
    void on_error(const ibv_wc& completion, bool is_receive);
    bool has_outlived_an_outage() const;
    void release_through(RequestNumber request);
    bool suffices(bool is_enough) const;
    ControlPage::Words& words() const { return control_.page->words(); }
    bool owes_packet() const;
    bool send_credits();
    void widen_window();
    void cover_credits();

    QueuePairOwner& owner_;
    Rail& rail_;
    std::size_t place_;
    QpRole role_;
    State state_ = State::connecting;
    bool has_heard_ = false;
    bool has_lost_packet_ = false; // so that no later one is of use
    bool has_failed_request_ = false;
    bool is_refused_ = false; // the first that has failed
    bool is_stopped_ = false;
    bool has_suspensions_ = false;
    std::uint16_t recoveries_; // of its port, when it was made
    std::uint16_t depth_;
    std::uint16_t inline_size_;
    std::uint16_t prefix_size_; // of a packet, for its header

    std::unique_ptr<ReceiveQueue> own_receives_;
    std::unique_ptr<Iwarp> iwarp_;     // null on other adapters
    ReceiveQueue* receives_ = nullptr; // once it has its first window
    std::uint32_t first_window_;
    std::uint32_t given_back_ = 0; // of that
    Credits credits_;
    ControlSlot control_{};
    std::uint64_t suspension_base_ = 0;
    CmPrivateData peers_{};
    List<PacketBuffer> arrived_; // owns them

    std::uint64_t retired_suspensions_ = 0;
    RequestNumber added_ = 0;
    RequestNumber signalled_ = 0;
    RequestNumber finished_ = 0;
    RequestNumber released_ = 0;
    List<PacketBuffer> buffers_; // of the requests under way, oldest first; owns them
    Handle<ibv_qp, ibv_destroy_qp> queue_pair_;
};

} // namespace weft::verbs
