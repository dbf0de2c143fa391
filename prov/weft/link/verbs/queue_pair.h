// One queue pair: a connection's share of one rail.
#pragma once

#include "link/verbs/rail.h"
#include "mem/cursor.h"

namespace weft::verbs {

class QueuePairSet;

// Of a queue pair's work requests, from 1. They finish in this order.
using RequestNumber = std::uint64_t;

// As the cause of a failure: nothing is wrong with an adapter or the network, or not any more.
inline constexpr std::string_view no_fault;

class QueuePair {
public:
    // Enough for a small message every 60 ns, if each takes 2 us to complete.
    static constexpr std::size_t deepest = 31;

    enum class State : std::uint8_t { connecting, connected, failed };

    // Requests that go to the adapter together, when this ends. There must be room for them.
    class Batch {
    public:
        explicit Batch(QueuePair& qp) : qp_(qp) {}
        ~Batch() { post(); }
        Batch(const Batch&) = delete;
        Batch& operator=(const Batch&) = delete;

        // These two copy `size` bytes. Unless those fit inline, a buffer must have been reserved.
        void send(PacketHeader header, Cursor& from, std::size_t size);
        void write(Cursor& from, std::size_t size, std::uint64_t address, std::uint32_t key);

        // Between registered memory and the peer's.
        void move(ibv_wr_opcode direction, const ibv_sge& local, std::uint64_t address,
                  std::uint32_t key);

        // Makes the queue pair learn when all of them have finished.
        void signal() { is_signalled_ = true; }

    private:
        static constexpr std::size_t longest_inline = 128;
        friend QueuePair;

        ibv_send_wr& add(ibv_wr_opcode opcode, const ibv_sge& local);
        ibv_send_wr& add_copy(ibv_wr_opcode opcode, Cursor& from, std::size_t size);
        void post();

        QueuePair& qp_;
        std::size_t count_ = 0;
        bool is_signalled_ = false;
        std::array<ibv_send_wr, deepest> requests_;
        std::array<ibv_sge, deepest> pieces_;
        std::array<std::array<std::byte, longest_inline>, deepest> inlined_;
    };

    // `place` is that of the dialler's rail in its list. The first queue pair gets the stream, and
    // so a deeper queue.
    QueuePair(QueuePairSet& qp_set, Rail& rail, std::size_t place, bool is_first);
    ~QueuePair() { halt(); }
    QueuePair(const QueuePair&) = delete;
    QueuePair& operator=(const QueuePair&) = delete;

    QueuePairSet& qp_set() const { return qp_set_; }
    Rail& rail() const { return rail_; }
    std::size_t place() const { return place_; }
    bool is_first() const { return is_first_; }
    State state() const { return state_; }

    // ---- For the connection manager.

    CallId call_id; // until the queue pair set starts
    Instant gives_up_at = never;
    ibv_qp& queue_pair() const { return *queue_pair_; }
    void on_connected() { state_ = State::connected; }

    // ---- For its queue pair set.

    // How many more requests it can take.
    std::size_t room() const;
    bool fits_inline(std::size_t size) const { return size <= inline_size_; }
    std::size_t reserve_buffers(std::size_t wanted) const;

    RequestNumber last_request() const { return added_; }
    bool has_finished(RequestNumber request) const { return request <= finished_; }
    // Whether it has failed since the peer turned down the key of this request or an earlier one.
    bool was_refused_by(RequestNumber request) const { return is_refused_ && finished_ < request; }

    // Afterwards the adapter does nothing more for it, and all that it has done has been collected.
    void halt();

    // ---- For its rail.

    void on_finished(RequestNumber request);
    void on_received(Lease packet, const ibv_wc& completion);
    void on_error(const ibv_wc& completion, bool is_receive);
    void on_event(ibv_event_type event);
    bool has_last_receive() const { return has_last_receive_; }
    void fail(std::string_view cause);
    // The same, for a packet that is dropped.
    void reject(std::string_view cause);

private:
    void release_through(RequestNumber request);

    QueuePairSet& qp_set_;
    Rail& rail_;
    std::size_t place_;
    bool is_first_;
    State state_ = State::connecting;
    bool has_last_receive_ = false;
    bool has_lost_packet_ = false; // so that no later one is of use
    bool has_failed_request_ = false;
    bool is_refused_ = false; // the first that has failed
    std::size_t depth_;
    std::size_t inline_size_;

    RequestNumber added_ = 0;
    RequestNumber signalled_ = 0;
    RequestNumber finished_ = 0;
    RequestNumber released_ = 0;
    List<PacketBuffer> buffers_; // of the requests under way, oldest first; owns them
    Handle<ibv_qp, ibv_destroy_qp> queue_pair_;
};

} // namespace weft::verbs
