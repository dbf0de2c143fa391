#include "link/verbs/mr_cache.h"

#include "base/log.h"
#include "mem/address_space.h"
#include "wire/name.h"

namespace weft::verbs {
namespace {

// Below this, registering for one transfer costs more than copying.
constexpr std::size_t worth_registering_once = 256_KiB;
constexpr unsigned neighbours_searched = 8;

// An adapter's keys are easy to guess, and good for every peer. With a random address as well, the
// memory is open only to those who were told.
std::uint64_t secret_address_for(std::uintptr_t start, std::uint64_t kept)
{
    return (load<std::uint64_t>(make_secret().data()) >> 2 & ~kept) | (start & kept);
}

} // namespace

// Unless the kernel copies pinned pages at a fork, the parent loses them at its next write.
// libibverbs can keep them from the child instead. That is fine for weft's own, but would make
// holes in the application's memory, so there it is left to RDMAV_FORK_SAFE.
bool may_pin_user_memory()
{
    static const bool may = [] {
        if (ibv_is_fork_initialized() != IBV_FORK_DISABLED)
            return true;
        ibv_fork_init(); // It is too late only if another library has registered without it.
        log::warn("this kernel cannot fork with pinned pages, so long transfers are copied; set "
                  "RDMAV_FORK_SAFE=1 if no child uses memory that has been sent or received");
        return false;
    }();
    return may;
}

// ---- One registration

Registration::Registration(MrCache& mr_cache, Extent extent, unsigned access)
    : ListHook{}, mr_cache_(mr_cache), extent_(extent), access_(access),
      address_(access & (IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_WRITE)
                   ? secret_address_for(extent.start, mr_cache.real_address_bits_)
                   : extent.start)
{}

Registration::~Registration()
{
    for (const MrHandle& key : keys_)
        mr_cache_.pinned_bytes_ -= key ? extent_.size() : 0;
}

bool Registration::try_extend_to(const QueuePairSet& qps, std::size_t stripes)
{
    for (const auto& qp : qps.all().first(stripes)) {
        MrHandle& key = keys_[qp->rail().index()];
        if (key)
            continue;
        key = mr_cache_.pin(qp->rail(), *this);
        if (!key)
            return false;
        qps.counters()[Counter::registrations] += 1;
    }
    return true;
}

std::uint64_t Registration::address_of(const void* start) const
{
    return address_ + (reinterpret_cast<std::uintptr_t>(start) - extent_.start);
}

ibv_sge Registration::local(const Rail& rail, Bytes memory) const
{
    return {address_of(memory.data()), static_cast<std::uint32_t>(memory.size()),
            keys_[rail.index()]->lkey};
}

RemoteAddress Registration::remote(const QueuePairSet& qps, const void* start) const
{
    RemoteAddress remote{address_of(start)};
    std::ranges::transform(qps.all(), remote.keys.begin(), [&](const auto& qp) {
        const MrHandle& key = keys_[qp->rail().index()];
        return key ? key->rkey : 0;
    });
    return remote;
}

// ---- The cache

// mlx4 chooses pages of up to 2 GiB by the real address, and takes the offset within them from the
// one that it is given. pvrdma never looks at that.
void MrCache::add_rail(Rail& rail)
{
    constexpr std::uint32_t vmware = 0x15ad;
    constexpr std::uint64_t largest_page = std::uint64_t{1} << 31;
    real_address_bits_ |= rail.limits().vendor_id == vmware ? UINT64_MAX : largest_page - 1;
    most_entries_ = std::min<std::size_t>(most_entries_, rail.limits().max_mr / 4);
    const auto memory = static_cast<std::size_t>(sysconf(_SC_PHYS_PAGES)) * getpagesize();
    most_bytes_ = std::min(pinning_limit().value_or(SIZE_MAX) / 2, memory / 8);
    rail.free_pinned_memory = [this] { return evict(SIZE_MAX); };
}

MemoryMonitor* MrCache::watch()
{
    if (may_pin_user_memory() && !std::exchange(has_tried_to_watch_, true)) {
        try {
            watch_ = MemoryMonitor::of_this_process();
            losses_seen_ = watch_->count();
        } catch (const std::exception& error) {
            log::warn(concat(error.what(), ", so memory is registered for each transfer"));
        }
    }
    return watch_.get();
}

std::shared_ptr<Registration> MrCache::acquire(Purpose purpose, Bytes memory,
                                               const QueuePairSet& qps, std::size_t stripes)
{
    if (!may_pin_user_memory())
        return nullptr;
    const NoCancel no_cancel;
    const Extent extent = Extent::of(memory);
    const Key key{static_cast<unsigned>(purpose), extent.start, extent.end};
    const bool is_settled = watch() && watch_->settle();
    drop_lost();

    std::shared_ptr<Registration> registration = is_settled ? find(key) : nullptr;
    if (registration && !watch_->confirm(extent)) {
        drop(*registration);
    } else if (registration) {
        by_age_.remove(*registration);
        by_age_.push_back(*registration);
        return registration->try_extend_to(qps, stripes) ? registration : nullptr;
    }

    // Watched first and pinned then, so that no loss falls between the two.
    const bool is_kept = is_settled && watch_->watch(extent) &&
                         has_room_for(stripes * extent.size()) &&
                         (entries_.size() < most_entries_ || evict_one());
    if (!is_kept && extent.size() < worth_registering_once)
        return nullptr;
    registration = std::make_shared<Registration>(*this, extent, static_cast<unsigned>(purpose));
    if (!registration->try_extend_to(qps, stripes))
        return nullptr;
    if (is_kept && watch_->confirm(extent)) {
        entries_.emplace(key, registration);
        by_age_.push_back(*registration);
    }
    return registration;
}

// One for a peer must match exactly, or its key would open more than the peer is meant to read.
std::shared_ptr<Registration> MrCache::find(const Key& wanted)
{
    if (const auto exact = entries_.find(wanted); exact != entries_.end())
        return exact->second;
    const auto [access, start, end] = wanted;
    if (access == static_cast<unsigned>(Purpose::remote_read))
        return nullptr;
    auto entry = entries_.upper_bound({access, start, UINTPTR_MAX});
    for (unsigned left = neighbours_searched; left > 0 && entry != entries_.begin(); --left) {
        --entry;
        if (entry->second->access_ == access && entry->second->extent_.end >= end)
            return entry->second;
    }
    return nullptr;
}

bool MrCache::has_room_for(std::size_t bytes)
{
    if (bytes > most_bytes_)
        return false;
    if (pinned_bytes_ > most_bytes_ - bytes)
        evict(pinned_bytes_ - (most_bytes_ - bytes));
    return pinned_bytes_ <= most_bytes_ - bytes;
}

// Returns whether it has freed any.
bool MrCache::evict(std::size_t bytes)
{
    const std::size_t before = pinned_bytes_;
    while (before - pinned_bytes_ < bytes && evict_one()) {
    }
    return pinned_bytes_ < before;
}

bool MrCache::evict_one()
{
    Registration* unused = by_age_.find_if(
        [&](const Registration& entry) { return entries_.at(entry.key()).use_count() == 1; });
    if (unused)
        drop(*unused);
    return unused;
}

// A transfer that is using it keeps it to the end.
void MrCache::drop(Registration& entry)
{
    by_age_.remove(entry);
    entries_.erase(entry.key());
}

void MrCache::drop_lost()
{
    if (losses() == losses_seen_)
        return;
    std::uint64_t seen = losses_seen_;
    for (const Extent loss : watch_->losses_since(seen)) {
        by_age_.for_each([&](Registration& entry) {
            if (entry.extent_.overlaps(loss))
                drop(entry);
        });
    }
    losses_seen_ = seen;
}

void MrCache::drop_remote_readable(Extent memory)
{
    by_age_.for_each([&](Registration& entry) {
        if ((entry.access_ & IBV_ACCESS_REMOTE_READ) && entry.extent_.overlaps(memory))
            drop(entry);
    });
}

MrHandle MrCache::pin(Rail& rail, const Registration& registration)
{
    const Extent extent = registration.extent_;
    if (extent.size() > rail.limits().max_mr_size)
        return nullptr;
    for (;;) {
        MrHandle key{ibv_reg_mr_iova(&rail.domain(), reinterpret_cast<void*>(extent.start),
                                     extent.size(), registration.address_, registration.access_)};
        if (key) {
            pinned_bytes_ += extent.size();
            return key;
        }
        const int error = errno;
        if (error == ENOMEM && evict(extent.size()))
            continue;
        if (!std::exchange(has_complained_, true))
            log::warn(concat(describe_failure(error, concat("pin ", extent.size(), " bytes")),
                             ", so they are copied"));
        return nullptr;
    }
}

} // namespace weft::verbs
