#include "link/verbs/mr_cache.h"

#include "base/log.h"
#include "mem/address_space.h"
#include "wire/name.h"

namespace weft::verbs {
namespace {

constexpr std::size_t cache_entries = 1024;
// Below this, registering for one transfer costs more than copying.
constexpr std::size_t worth_registering_once = 256_KiB;
constexpr unsigned neighbours_searched = 8;

std::size_t cache_bytes()
{
    const auto memory = static_cast<std::size_t>(sysconf(_SC_PHYS_PAGES)) * getpagesize();
    return std::min(pinning_limit().value_or(SIZE_MAX) / 2, memory / 8);
}

// An adapter's keys are easy to guess, and good for every peer. With a random address as well, the
// memory is open only to those who were told.
std::uint64_t secret_address_for(std::uintptr_t start, std::uint64_t kept)
{
    return (load<std::uint64_t>(make_secret().data()) >> 2 & ~kept) | (start & kept);
}

} // namespace

// ---- One registration

Registration::Registration(MrCache& mr_cache, Extent extent, unsigned access)
    : ListHook{}, mr_cache_(mr_cache), extent_(extent), access_(access),
      address_(access & (IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_WRITE)
                   ? secret_address_for(extent.start, mr_cache.real_address_bits_)
                   : extent.start)
{}

Registration::~Registration()
{
    for (const MemoryKey& key : keys_)
        mr_cache_.pinned_bytes_ -= key ? extent_.size() : 0;
}

bool Registration::try_extend_to(const QueuePairSet& qp_set, std::size_t qps)
{
    for (const auto& qp : qp_set.qps().first(qps)) {
        MemoryKey& key = keys_[qp->rail().index()];
        if (key)
            continue;
        key = mr_cache_.pin(qp->rail(), *this);
        if (!key)
            return false;
        qp_set.counters()[Counter::registrations] += 1;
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

Remote Registration::remote(const QueuePairSet& qp_set, const void* start) const
{
    Remote remote{address_of(start)};
    std::transform(qp_set.qps().begin(), qp_set.qps().end(), remote.keys.begin(),
                   [&](const auto& qp) {
                       const MemoryKey& key = keys_[qp->rail().index()];
                       return key ? key->rkey : 0;
                   });
    return remote;
}

// ---- The cache

// mlx4 chooses pages of up to 2 GiB by the real address, and takes the offset within them from the
// one that it is given. pvrdma never looks at that.
void MrCache::Limits::narrow_to(const ibv_device_attr& device)
{
    constexpr std::uint32_t vmware = 0x15ad;
    constexpr std::uint64_t largest_page = std::uint64_t{1} << 31;
    registrations = std::min<std::size_t>(registrations, device.max_mr);
    real_address_bits |= device.vendor_id == vmware ? UINT64_MAX : largest_page - 1;
}

MrCache::MrCache(const Limits& limits, bool may_pin)
    : may_pin_(may_pin), real_address_bits_(limits.real_address_bits),
      most_entries_(std::min(cache_entries, limits.registrations / 4)), most_bytes_(cache_bytes())
{}

MemoryMonitor* MrCache::watch()
{
    if (may_pin_ && !std::exchange(has_tried_to_watch_, true)) {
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
                                               const QueuePairSet& qp_set, std::size_t qps)
{
    if (!may_pin_)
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
        return registration->try_extend_to(qp_set, qps) ? registration : nullptr;
    }

    // Watched first and pinned then, so that no loss falls between the two.
    const bool is_kept = is_settled && watch_->watch(extent) && has_room_for(qps * extent.size()) &&
                         (entries_.size() < most_entries_ || evict_one());
    if (!is_kept && extent.size() < worth_registering_once)
        return nullptr;
    registration = std::make_shared<Registration>(*this, extent, static_cast<unsigned>(purpose));
    if (!registration->try_extend_to(qp_set, qps))
        return nullptr;
    if (is_kept && watch_->confirm(extent)) {
        entries_.emplace(key, registration);
        by_age_.push_back(*registration);
    }
    return registration;
}

MrCache::Key MrCache::key_of(const Registration& entry)
{
    return {entry.access_, entry.extent_.start, entry.extent_.end};
}

// A loan must match exactly, or its key would open more than has been lent.
std::shared_ptr<Registration> MrCache::find(const Key& wanted)
{
    if (const auto exact = entries_.find(wanted); exact != entries_.end())
        return exact->second;
    const auto [access, start, end] = wanted;
    if (access == static_cast<unsigned>(Purpose::loan))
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
    while (pinned_bytes_ > most_bytes_ - bytes) {
        if (!evict_one())
            return false;
    }
    return true;
}

bool MrCache::evict_all()
{
    bool has_evicted = false;
    while (evict_one())
        has_evicted = true;
    return has_evicted;
}

bool MrCache::evict_one()
{
    for (Registration* entry = by_age_.front(); entry; entry = by_age_.after(*entry)) {
        if (entries_.at(key_of(*entry)).use_count() == 1) {
            drop(*entry);
            return true;
        }
    }
    return false;
}

// A transfer that is using it keeps it to the end.
void MrCache::drop(Registration& entry)
{
    by_age_.remove(entry);
    entries_.erase(key_of(entry));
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

void MrCache::drop_loans(Extent memory)
{
    by_age_.for_each([&](Registration& entry) {
        if ((entry.access_ & IBV_ACCESS_REMOTE_READ) && entry.extent_.overlaps(memory))
            drop(entry);
    });
}

MemoryKey MrCache::pin(Rail& rail, const Registration& registration)
{
    const Extent extent = registration.extent_;
    if (extent.size() > rail.limits().max_mr_size)
        return nullptr;
    for (;;) {
        MemoryKey key{ibv_reg_mr_iova(&rail.domain(), reinterpret_cast<void*>(extent.start),
                                      extent.size(), registration.address_, registration.access_)};
        if (key) {
            pinned_bytes_ += extent.size();
            return key;
        }
        const int error = errno;
        const std::size_t before = pinned_bytes_;
        while (error == ENOMEM && before - pinned_bytes_ < extent.size() && evict_one()) {
        }
        if (pinned_bytes_ < before)
            continue;
        if (!std::exchange(has_complained_, true))
            log::warn(concat(describe_failure(error, concat("pin ", extent.size(), " bytes")),
                             ", so they are copied"));
        return nullptr;
    }
}

} // namespace weft::verbs
