#include "link/verbs/pinned_regions.h"

#include "mem/address_space.h"

namespace weft::verbs {
namespace {

// Pinning must not fill a region that the application means to use sparsely.
constexpr std::size_t most_absent_bytes = 64_MiB;
constexpr std::chrono::milliseconds pause_after_failure{100};

unsigned access_to(const SharedRegion& region)
{
    return (region.may_read ? IBV_ACCESS_REMOTE_READ : 0) |
           (region.may_write ? IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_LOCAL_WRITE : 0);
}

} // namespace

std::shared_ptr<const PinnedRegion> PinnedRegions::pin(const SharedRegion& region,
                                                       const QueuePairSet& qps)
{
    auto found = regions_.find(region.key);
    if ((found != regions_.end() && !found->second) || Clock::now() < tries_again_at_)
        return nullptr;
    const auto fail_for_now = [this] {
        tries_again_at_ = Clock::now() + pause_after_failure;
        return nullptr;
    };
    const NoCancel no_cancel;
    const std::size_t stripes = qps.all().size();
    MemoryMonitor* watch = mr_cache_.watch();
    if (!watch)
        return fail_for_now();

    if (found == regions_.end()) {
        const Extent memory = Extent::of(region.memory);
        // The sentinel, the watch and then the pin, so that no loss falls between them.
        auto pinned = std::make_shared<PinnedRegion>();
        pinned->sentinel = watch->make_sentinel(memory);
        if (!pinned->sentinel)
            return fail_for_now();
        found = regions_.emplace(region.key, nullptr).first;
        const std::size_t size = memory.size();
        const bool is_worth_pinning =
            size <= SIZE_MAX / stripes && mr_cache_.has_room_for(stripes * size) &&
            (size <= most_absent_bytes || absent_bytes(memory) <= most_absent_bytes);
        if (!is_worth_pinning || !watch->watch(memory))
            return nullptr;
        pinned->memory.emplace(mr_cache_, memory, access_to(region));
        if (!pinned->memory->try_extend_to(qps, stripes) || !watch->confirm(memory))
            return nullptr;
        found->second = std::move(pinned);
    }
    if (!sentinels_)
        sentinels_.emplace(mr_cache_, Extent::of(watch->sentinels()), IBV_ACCESS_REMOTE_READ);
    PinnedRegion& pinned = *found->second;
    if (!sentinels_->try_extend_to(qps, stripes) ||
        !pinned.memory.value().try_extend_to(qps, stripes))
        return fail_for_now();
    return found->second;
}

Grant PinnedRegions::grant(const SharedRegion& region, const PinnedRegion& pinned,
                           const QueuePairSet& qps) const
{
    const Bytes sentinel = mr_cache_.watch()->sentinels().subspan(pinned.sentinel->offset());
    return {.key = region.key,
            .base = region.base,
            .size = region.memory.size(),
            .may_read = region.may_read,
            .may_write = region.may_write,
            .memory = pinned.memory.value().remote(qps, region.memory.data()),
            .sentinel = sentinels_.value().remote(qps, sentinel.data()),
            .sentinel_value = pinned.sentinel->value()};
}

std::vector<std::uint64_t> PinnedRegions::invalidated_keys() const
{
    std::vector<std::uint64_t> keys;
    for (const auto& [key, region] : regions_) {
        if (region && region->sentinel->is_invalidated())
            keys.push_back(key);
    }
    return keys;
}

} // namespace weft::verbs
