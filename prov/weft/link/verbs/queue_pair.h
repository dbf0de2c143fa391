// The queue pairs to one peer, one on each pair of rails, and what has arrived on them.
#pragma once

#include "base/counters.h"
#include "link/verbs/rail.h"
#include "mem/cursor.h"

namespace weft::verbs {

class QueuePairSet;

// Of a queue pair's work requests, from 1. They finish in this order.
using RequestNumber = std::uint64_t;

class QueuePair final : QueuePairHandler {
public:
    // Enough for a small message every 60 ns, if each takes 2 us to complete.
    static constexpr std::size_t deepest = 31;

    enum class State : std::uint8_t { connecting, connected, failed };

    // Requests that go to the adapter together, when this ends. There must be room for them.
    class Batch : NonMovable {
    public:
        explicit Batch(QueuePair& qp) : qp_(qp) {}
        ~Batch();

        // Copies `size` bytes. Unless those fit inline, a buffer must have been reserved.
        ibv_send_wr& add_copy(ibv_wr_opcode opcode, Cursor& from, std::size_t size);
        // Between registered memory and the peer's.
        void move(ibv_wr_opcode direction, const ibv_sge& local, std::uint64_t address,
                  std::uint32_t key);

        // Makes the queue pair learn when all of them have finished.
        void signal() { is_signalled_ = true; }

    private:
        static constexpr std::size_t longest_inline = 128;
        friend QueuePair;

        ibv_send_wr& add(ibv_wr_opcode opcode, const ibv_sge& local);

        QueuePair& qp_;
        std::size_t count_ = 0;
        bool is_signalled_ = false;
        std::array<ibv_send_wr, deepest> requests_;
        std::array<ibv_sge, deepest> pieces_;
        std::array<std::array<std::byte, longest_inline>, deepest> inlined_;
    };

    // `place` is the index of the active side's rail. The first queue pair carries the stream, and
    // so gets a deeper queue.
    QueuePair(QueuePairSet& qps, Rail& rail, std::size_t place, bool is_first);
    ~QueuePair() { halt(); }

    QueuePairSet& qps() const { return qps_; }
    Rail& rail() const { return rail_; }
    std::size_t place() const { return place_; }
    bool is_first() const { return is_first_; }
    State state() const { return state_; }

    // ---- For the connection manager.

    CmId cm_id; // until the connection starts
    Instant gives_up_at = never;
    ibv_qp& queue_pair() const { return *queue_pair_; }
    void on_connected() { state_ = State::connected; }

    // ---- For the connection.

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

    void fail(std::string_view cause) override;

private:
    void on_completion(const ibv_wc& completion, BufferPtr packet) override;
    void on_finished(RequestNumber request);
    void on_error(const ibv_wc& completion, bool is_receive);
    void release_through(RequestNumber request);

    QueuePairSet& qps_;
    Rail& rail_;
    std::size_t place_;
    bool is_first_;
    State state_ = State::connecting;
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

// They share one fate: once they have started, the failure of one ends them all.
class QueuePairSet : public ListHook<> {
public:
    // It puts itself on `ready_list` when its connection has work to do.
    QueuePairSet(List<QueuePairSet>& ready_list, LinkCounters& counters)
        : ListHook{}, ready_list_(ready_list), counters_(counters)
    {}
    ~QueuePairSet();

    // What the link calls for one on the ready list. Returns whether anything moved.
    std::function<bool()> progress;

    LinkCounters& counters() const { return counters_; }

    // By their places.
    std::span<const std::unique_ptr<QueuePair>> all() const { return all_; }
    QueuePair& first() const { return *all_.front(); }
    QueuePair& add(Rail& rail, std::size_t place, bool is_first);

    // Drops all but the queue pairs in these places.
    void start(const Rails& places);

    // Over how many queue pairs a transfer of this size is spread.
    std::size_t stripes_for(std::size_t size) const
    {
        return size < smallest_striped ? 1 : all_.size();
    }

    // Null if none is waiting.
    BufferPtr take_packet();
    bool has_heard() const { return has_heard_; }
    std::uint16_t buffers_read() const { return buffers_read_; }

    bool has_ended() const { return has_ended_; }
    const std::string& fault() const { return fault_; }
    void note_fault(const Rail* rail, std::string_view cause);
    void halt();

    void schedule()
    {
        if (is_started_ && !ready_list_.is_listed(*this))
            ready_list_.push_back(*this);
    }

private:
    friend QueuePair;

    List<QueuePairSet>& ready_list_;
    LinkCounters& counters_;
    std::vector<std::unique_ptr<QueuePair>> all_;
    List<PacketBuffer> arrived_; // owns them
    std::uint16_t buffers_read_ = 0;
    bool is_started_ = false;
    bool has_heard_ = false;
    bool has_ended_ = false;
    bool is_halted_ = false;
    std::string fault_;
};

} // namespace weft::verbs
