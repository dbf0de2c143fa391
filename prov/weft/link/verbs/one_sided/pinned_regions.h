// The regions that an endpoint has opened to direct access.
#pragma once

#include "link/verbs/one_sided/mr_cache.h"

namespace weft::verbs {

class PinnedRegions {
public:
    explicit PinnedRegions(MrCache& mr_cache) : mr_cache_(mr_cache) {}

    // Pins it at its first use. Null if the engine has to go on serving it.
    std::shared_ptr<const Registration> pin(const SharedRegion& region, const QueuePairSet& qps);
    // For queue pairs on which pin() has succeeded.
    static Grant grant(const SharedRegion& region, const Registration& pinned,
                       const QueuePairSet& qps);

    // Null if memory cannot be watched.
    MemoryMonitor* monitor();

    void drop(std::uint64_t key) { regions_.erase(key); }
    // Those whose memory has lost pages since the last call.
    std::vector<std::uint64_t> take_remapped();
    bool may_have_remapped() const { return monitor_ && monitor_->activity() != activity_seen_; }

private:
    MrCache& mr_cache_;
    MemoryMonitor* monitor_ = nullptr;
    std::uint64_t activity_seen_ = 0;
    std::uint64_t losses_seen_ = 0;
    Instant tries_again_at_; // after a failure that may pass
    // Null for one that has been refused.
    std::unordered_map<std::uint64_t, std::shared_ptr<Registration>> regions_;
};

} // namespace weft::verbs
