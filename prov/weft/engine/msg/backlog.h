// Flow control for what needs no payload credit: the record of each unexpected message, payloads up
// to `credit_free_max`, injects that found no credit, and completion entries that nobody has read.
//
// A sender may start messages in batches. It asks for the next batch as it begins one, and the
// answer is put off while the backlog is over its limit. No message that finds its receive costs
// the receiver any work here.
//
// Holding a sender back would deadlock an application that waits for something behind the backlog.
// So a sender of which the waiting application takes nothing may go over the limit: an overcommit.
#pragma once

#include "base/os/heap_usage.h"
#include "engine/completions.h"
#include "engine/ready_list.h"

namespace weft {

class Backlog {
public:
    // In reviews: how long nothing is taken before an overcommit, and the time between slow ones.
    static constexpr unsigned patience = 20;
    static constexpr unsigned slow_period = 40;

    struct Limits {
        std::size_t bytes;
        std::size_t overcommit = 16_MiB; // in one step
        std::size_t unread_entries = 1 << 18;
        std::uint32_t least_batch = SendWindow::least_batch;
    };

    // What suggests that the application needs more of a sender's messages before it can take any.
    enum class Need {
        none,
        possible, // It waits for something else, which may in turn wait for that sender.
        likely,   // It waits for that sender.
    };

    Backlog(ReadyList& ready_list, HeapUsage& heap_usage, const Limits& limits)
        : ready_list_(ready_list), heap_usage_(heap_usage), limits_(limits)
    {}

    static constexpr std::size_t cost_of(std::uint64_t size, bool is_uncredited = false)
    {
        return record_cost + (size <= credit_free_max || is_uncredited ? size : 0);
    }

    void add(const Message& message);
    void remove(const Message& message, const Completions& queue) noexcept;

    void on_request(Peer& peer, const Completions& queue);
    void on_ended(Peer& peer);

    // Whether reviews have to start. It says so once.
    bool take_review_request() { return std::exchange(wants_review_, false); }
    bool is_holding_back() const { return !held_.empty(); }
    // To be called at a steady pace for as long as senders are held back.
    void review(const Completions& queue, bool is_polling,
                const std::function<Need(const Peer&)>& need_for);
    // The senders that are held back, longest first.
    const List<Peer, HeldBack>& held() const { return held_; }

    std::size_t bytes() const { return bytes_; }
    const Limits& limits() const { return limits_; }

private:
    static constexpr std::size_t record_cost = 192; // with what malloc and the matcher add
    static constexpr std::size_t largest_cost = record_cost + credit_free_max;

    // Every sender may have this much waiting, whatever the others have.
    std::size_t least_share() const { return limits_.least_batch * record_cost; }
    bool try_grant(Peer& peer, const Completions& queue);
    std::uint32_t spare_batch();
    void review_entries(const Completions& queue, bool is_polling);

    ReadyList& ready_list_;
    HeapUsage& heap_usage_;
    Limits limits_;
    std::size_t bytes_ = 0;
    std::size_t promised_ = 0; // messages that senders may still start
    List<Peer, HeldBack> held_;
    bool wants_review_ = false;
    unsigned reviews_since_slow_ = 0;
    std::size_t entry_overcommit_ = 0;
    std::size_t entries_read_ = 0;
    unsigned reviews_unread_ = 0;
};

} // namespace weft
