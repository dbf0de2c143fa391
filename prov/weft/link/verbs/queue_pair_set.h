// The queue pairs to one peer. A connection starts with a shallow one, which is all that a quiet
// peer costs. Once that holds it back, a deep one is added on each pair of rails.
//
// Those that are open share one fate: the failure of one ends them all.
#pragma once

#include "link/verbs/queue_pair.h"

namespace weft::verbs {

// The queue pairs over which one transfer is spread, each on another rail.
struct Stripes {
    void add(QueuePair& qp) { qps[count++] = &qp; }
    std::span<QueuePair* const> all() const { return {qps.data(), count}; }
    QueuePair& first() const { return *qps.front(); }

    std::array<QueuePair*, most_rails> qps{};
    std::size_t count = 0;
};

// By place, or in no order. Some may be null.
using RailSet = std::array<Rail*, most_rails>;
RailSet rails_of(const Stripes& stripes);

class QueuePairSet final : public ListHook<>, public QueuePairOwner, NonMovable {
public:
    // It puts itself on `ready_list` when its connection has work to do.
    QueuePairSet(List<QueuePairSet>& ready_list, LinkCounters& counters)
        : ListHook{}, QueuePairOwner(counters), ready_list_(ready_list)
    {}
    ~QueuePairSet();

    // What the link calls for one on the ready list. Returns whether anything moved.
    std::function<bool()> progress;
    // Those of this side's that it may come to use, by place.
    RailSet rails{};

    std::span<const std::unique_ptr<QueuePair>> all() const { return all_; }
    // Null if there is none.
    QueuePair* find(std::size_t place, bool is_starter) const;
    QueuePair* find_open(QpId id) const;

    QueuePair& add(Rail& rail, std::size_t place, QpRole role);
    // For one that is not in use.
    void remove(QueuePair& qp);
    // With the starter in that place, where there must be one. Drops the others.
    void start(std::size_t place);
    bool is_started() const { return starter_ != nullptr; }

    // ---- Once it has started.

    QueuePair& starter() const { return *starter_; }
    // The one on which this side sends, and the one that is open to take its place, or null.
    QueuePair& sending() const { return stripes_.first(); }
    // The peer must have spoken there, or it could hear of the move before it knew the way.
    QueuePair* successor() const
    {
        return main_ && &sending() == starter_ && main_->has_heard() ? main_ : nullptr;
    }
    // For a peer that has moved on from that one. Throws if it has nowhere to go.
    QueuePair& successor_of(const QueuePair& qp) const;
    void move_to_successor() { stripes_.qps.front() = main_; }

    // For a transfer of this size. The first is sending().
    Stripes stripes_for(std::size_t size);

    // More queue pairs, or a deeper one, would have been of use.
    void wish_for_more() { has_wish_ = true; }
    bool take_wish() { return std::exchange(has_wish_, false); }

    const std::string& fault() const { return fault_; }
    void note_fault(const Rail* rail, std::string_view cause);
    // As QueuePair has them.
    void stop();
    void halt();
    // For one that outlasts its connection and its endpoint.
    void abandon(LinkCounters& unread);

    void schedule() override
    {
        if (is_started())
            ready_list_.include(*this);
    }

private:
    void on_open() override;
    void on_failure(const QueuePair& qp, bool was_open, std::string_view cause) override;
    void on_shortage(const QueuePair& qp) override
    {
        has_wish_ |= is_started() && &qp == &sending();
    }

    List<QueuePairSet>& ready_list_;
    std::vector<std::unique_ptr<QueuePair>> all_;
    QueuePair* starter_ = nullptr;
    QueuePair* main_ = nullptr;
    Stripes stripes_;
    bool has_wish_ = false;
    std::string fault_;
};

} // namespace weft::verbs
