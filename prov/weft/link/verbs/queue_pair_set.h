// The queue pairs to one peer, which share one fate, and what has arrived on them.
#pragma once

#include "base/counters.h"
#include "link/verbs/queue_pair.h"

namespace weft::verbs {

class QueuePairSet : public ListHook<> {
public:
    // It puts itself on `ready_list` when there is news.
    QueuePairSet(List<QueuePairSet>& ready_list, LinkCounters& counters)
        : ListHook{}, ready_list_(ready_list), counters_(counters)
    {}
    ~QueuePairSet();
    QueuePairSet(const QueuePairSet&) = delete;
    QueuePairSet& operator=(const QueuePairSet&) = delete;

    LinkCounters& counters() const { return counters_; }

    // By their places.
    std::span<const std::unique_ptr<QueuePair>> qps() const { return qps_; }
    QueuePair& first() const { return *qps_.front(); }
    QueuePair& add_qp(Rail& rail, std::size_t place, bool is_first);

    // Drops all but the queue pairs in these places. From now on one failure ends them all.
    void start(const Rails& places);

    // Over how many queue pairs a transfer of this size is spread.
    std::size_t stripes_for(std::size_t size) const
    {
        return size < smallest_striped ? 1 : qps_.size();
    }

    // Null if none is waiting.
    Lease take_packet();
    bool has_heard() const { return has_heard_; }
    std::uint16_t loans_returned() const { return loans_returned_; }

    bool has_ended() const { return has_ended_; }
    const std::string& fault() const { return fault_; }
    void halt();

    void call_for_attention()
    {
        if (is_started_ && !ready_list_.is_listed(*this))
            ready_list_.push_back(*this);
    }

    // ---- For its queue pairs.

    void on_packet(QueuePair& qp, PacketHeader header, Lease packet);
    void on_failure(const QueuePair& qp, std::string_view cause);
    void note_fault(std::string_view cause);

private:
    List<QueuePairSet>& ready_list_;
    LinkCounters& counters_;
    std::vector<std::unique_ptr<QueuePair>> qps_;
    List<PacketBuffer> arrived_; // owns them
    std::uint16_t loans_returned_ = 0;
    bool is_started_ = false;
    bool has_heard_ = false;
    bool has_ended_ = false;
    bool is_halted_ = false;
    std::string fault_;
};

} // namespace weft::verbs
