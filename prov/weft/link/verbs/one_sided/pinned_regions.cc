#include "link/verbs/one_sided/pinned_regions.h"

#include "mem/address_space.h"

namespace weft::verbs {
namespace {

constexpr std::chrono::milliseconds pause_after_failure{100};

bool holds_for_all(const RailSet& rails, bool (Rail::*holds)() const)
{
    return std::ranges::all_of(rails, [&](const Rail* rail) { return !rail || (rail->*holds)(); });
}

// iWARP tells an initiator neither that a write has landed nor which one was refused.
bool takes_writes(const SharedRegion& region, const Rail& rail)
{
    return region.may_write && !rail.is_iwarp();
}

// Ordering is strict where peers write, since a flag must not pass its data.
unsigned access_to(const SharedRegion& region, const QueuePairSet& qps)
{
    const unsigned reading = region.may_read ? IBV_ACCESS_REMOTE_READ : 0;
    if (!takes_writes(region, qps.starter().rail()))
        return reading | IBV_ACCESS_RELAXED_ORDERING;
    const bool takes_atomics = reading && holds_for_all(qps.rails, &Rail::has_coherent_atomics);
    return reading | IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_LOCAL_WRITE |
           (takes_atomics ? IBV_ACCESS_REMOTE_ATOMIC : 0);
}

} // namespace

MemoryMonitor* PinnedRegions::monitor()
{
    if (!monitor_ && (monitor_ = mr_cache_.monitor())) {
        activity_seen_ = monitor_->activity();
        losses_seen_ = monitor_->count();
    }
    return monitor_;
}

std::shared_ptr<const Registration> PinnedRegions::pin(const SharedRegion& region,
                                                       const QueuePairSet& qps)
{
    auto found = regions_.find(region.key);
    if ((found != regions_.end() && !found->second) || !may_pin_user_memory() ||
        (!region.may_read && !takes_writes(region, qps.starter().rail())) ||
        Clock::now() < tries_again_at_)
        return nullptr;
    const auto fail_for_now = [this] {
        tries_again_at_ = Clock::now() + pause_after_failure;
        return nullptr;
    };
    const NoCancel no_cancel;
    if (found != regions_.end())
        return found->second->try_extend_to(qps.rails, qps.counters()) ? found->second
                                                                       : fail_for_now();

    const Extent memory = Extent::of(region.memory);
    if (monitor() && monitor_->may_be_discarding(memory))
        return fail_for_now();
    std::shared_ptr<Registration>& pinned = regions_[region.key];
    if (!mr_cache_.has_room_for(memory, qps.rails) || !is_nearly_resident(memory))
        return nullptr;
    if (monitor_)
        monitor_->watch(memory); // before the pin, so that no loss falls between the two
    auto made = std::make_shared<Registration>(mr_cache_, memory, access_to(region, qps));
    if (made->try_extend_to(qps.rails, qps.counters()))
        pinned = std::move(made);
    return pinned;
}

Grant PinnedRegions::grant(const SharedRegion& region, const Registration& pinned,
                           const QueuePairSet& qps)
{
    const unsigned access = pinned.access();
    Grant grant{.key = region.key,
                .base = region.base,
                .size = region.memory.size(),
                .address = pinned.address(),
                .keys = {},
                .places = 0,
                .may_read = (access & IBV_ACCESS_REMOTE_READ) != 0,
                .may_write = (access & IBV_ACCESS_REMOTE_WRITE) &&
                             takes_writes(region, qps.starter().rail()),
                .takes_atomics = (access & IBV_ACCESS_REMOTE_ATOMIC) != 0};
    for (std::size_t place = 0; place < most_rails; ++place) {
        if (const Rail* rail = qps.rails[place]) {
            grant.keys[place] = pinned.on(*rail).get()->rkey;
            grant.places |= 1U << place;
        }
    }
    return grant;
}

std::vector<std::uint64_t> PinnedRegions::take_remapped()
{
    const std::uint64_t activity = monitor_->activity();
    std::uint64_t seen = losses_seen_;
    const std::vector<Extent> losses = monitor_->losses_since(seen);
    std::vector<std::uint64_t> keys;
    for (const auto& [key, region] : regions_) {
        const Extent memory = region ? region->extent() : Extent{};
        if (std::ranges::any_of(losses, [&](Extent loss) { return loss.overlaps(memory); }))
            keys.push_back(key);
    }
    losses_seen_ = seen;
    activity_seen_ = activity;
    return keys;
}

} // namespace weft::verbs
