// The regions that one peer has been granted, and the revocations that it has yet to confirm.
//
// A peer hears of a revocation only when it polls, and must not use the key meanwhile. So before a
// region closes or any watched memory is unmapped, this side suspends the peer: it writes a new
// number into the peer's memory, where the peer looks before each access. A resumption with that
// number follows the revocations. This keeps an access to one work request.
#pragma once

#include "link/verbs/one_sided/pinned_regions.h"
#include "link/verbs/packet_sender.h"

namespace weft::verbs {

class Grants final : public MemoryMonitor::Guard, NonMovable {
public:
    Grants(QueuePairSet& qps, PinnedRegions& regions, PacketSender& sender)
        : qps_(qps), regions_(regions), sender_(sender)
    {}
    ~Grants() { stand_down(); }

    // Both are safe for any thread.
    void engage() noexcept override;
    void await(Instant deadline) noexcept override;
    // Whether the requests of a suspension are still under way.
    bool is_engaging() const { return !qps_.starter().has_retired(state_ / 2); }
    // Whether the peer may not know of the suspension that is in force.
    bool is_unanswered() const { return state_ % 2 == 0 && !qps_.starter().has_echo(); }
    // Returns whether the peer may have grants. `review` revokes the regions that have lost pages.
    bool try_resume(const std::function<void()>& review);

    // Whether the peer has that region, and is not suspended.
    bool is_usable(std::uint64_t key) const { return state_ % 2 == 1 && has(key); }
    bool empty() const { return granted_.empty(); }
    bool has(std::uint64_t key) const { return granted_.contains(key); }
    void share(const SharedRegion& region);
    // Tells the peer, if it has that region. The adapter's key lives until the peer confirms.
    void revoke(std::uint64_t key);
    // Throws if the peer claims too many.
    void on_confirmation(std::uint64_t revocations);

    // For a region that has been revoked.
    bool keeps_alive(std::uint64_t key) const;
    void let_die(std::uint64_t key);
    // Whether the peer may still use a key that is dead.
    bool has_dead_keys() const { return dead_ > 0; }

    // Before the queue pairs stop, and after they have halted.
    void stand_down();
    void drop_all();

private:
    struct Revoked {
        std::uint64_t key;
        std::shared_ptr<const Registration> region; // null once the key is dead
    };

    QueuePairSet& qps_;
    PinnedRegions& regions_;
    PacketSender& sender_;
    MemoryMonitor* monitor_ = nullptr; // that has this among its guards
    // The number of the last suspension, which is even, plus one once that is over.
    std::atomic<std::uint64_t> state_{0};
    std::atomic<std::uint64_t> unanswered_{0}; // one that has been waited for in vain
    std::unordered_map<std::uint64_t, std::shared_ptr<const Registration>> granted_;
    std::list<Revoked> revoked_;
    std::size_t dead_ = 0; // of those
    std::uint64_t confirmed_ = 0;
};

} // namespace weft::verbs
