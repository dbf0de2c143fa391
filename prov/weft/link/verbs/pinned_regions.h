// The regions that an endpoint has opened to direct access.
#pragma once

#include "link/verbs/mr_cache.h"
#include "wire/direct_path.h"

namespace weft::verbs {

struct PinnedRegion {
    std::optional<Registration> memory;
    std::unique_ptr<MemoryMonitor::Sentinel> sentinel; // ends first, which spares peers a refusal
};

class PinnedRegions {
public:
    explicit PinnedRegions(MrCache& mr_cache) : mr_cache_(mr_cache) {}

    // Pins it at its first use. Null if the engine has to go on serving it.
    std::shared_ptr<const PinnedRegion> pin(const SharedRegion& region, const QueuePairSet& qps);
    // For queue pairs on which pin() has succeeded.
    Grant grant(const SharedRegion& region, const PinnedRegion& pinned,
                const QueuePairSet& qps) const;

    void drop(std::uint64_t key) { regions_.erase(key); }
    // Those whose memory has lost pages.
    std::vector<std::uint64_t> invalidated_keys() const;

private:
    MrCache& mr_cache_;
    Instant tries_again_at_; // after a failure that may pass
    std::optional<Registration> sentinels_;
    // Null for one that has been refused.
    std::unordered_map<std::uint64_t, std::shared_ptr<PinnedRegion>> regions_;
};

} // namespace weft::verbs
