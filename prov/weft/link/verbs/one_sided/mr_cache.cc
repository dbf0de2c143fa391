#include "link/verbs/one_sided/mr_cache.h"

#include "base/log.h"
#include "mem/address_space.h"

namespace weft::verbs {
namespace {

// Below this, registering for one transfer costs more than copying.
constexpr std::size_t worth_registering_once = 256_KiB;
constexpr std::size_t bytes_moved_per_byte_ahead = 4;

// A completion follows all of its bytes even so, and nobody looks at a buffer before that.
constexpr unsigned relaxed = IBV_ACCESS_RELAXED_ORDERING;
constexpr unsigned for_any_use = IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_MW_BIND | relaxed;

// What the sink of a read needs on any of these.
unsigned sink_access_on(const RailSet& rails)
{
    unsigned access = 0;
    for (Rail* rail : rails)
        access |= rail ? rail->domain().sink_access() : 0;
    return access;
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
      address_(access & remote_rights
                   ? ProtectionDomain::secret_address(extent.start, mr_cache.real_address_bits_)
                   : extent.start)
{}

Registration::~Registration()
{
    for (const Mr& mr : mrs_)
        mr_cache_.pinned_bytes_ -= mr ? extent_.size() : 0;
}

bool Registration::try_extend_to(const RailSet& rails, LinkCounters& counters)
{
    for (Rail* rail : rails) {
        if (!rail || on(*rail))
            continue;
        if (!(mrs_[rail->index()] = mr_cache_.pin(*rail, *this)))
            return false;
        counters[Counter::registrations] += 1;
    }
    return true;
}

// ---- Finding and making entries

void MrCache::add_rail(Rail& rail)
{
    real_address_bits_ |= rail.domain().real_address_bits();
    most_entries_ = std::min<std::size_t>(most_entries_, rail.limits().max_mr / 4);
    const auto memory = static_cast<std::size_t>(sysconf(_SC_PHYS_PAGES)) * getpagesize();
    const std::optional<std::size_t> limit = pinning_limit();
    is_pinning_limited_ = limit.has_value();
    most_bytes_ = std::min(limit.value_or(SIZE_MAX) / 2, memory / 8);
    rail.free_pinned_memory = [this] { return evict(SIZE_MAX); };
}

MemoryMonitor* MrCache::monitor()
{
    if (!std::exchange(has_tried_to_watch_, true) && may_pin_user_memory()) {
        try {
            monitor_ = MemoryMonitor::of_this_process();
            losses_seen_ = monitor_->count();
        } catch (const std::exception& error) {
            log::warn(concat(error.what(), ", so only buffers with a descriptor stay registered"));
        }
    }
    return monitor_.get();
}

bool MrCache::is_worth_lending(UserBuffer buffer)
{
    const Extent extent = Extent::of(buffer.bytes);
    if (!may_pin_user_memory())
        return false;
    if (extent.size() >= worth_registering_once || find(watched_, extent) ||
        (buffer.has_descriptor && find(promised_, extent)))
        return true;
    const NoCancel no_cancel;
    if (monitor() && monitor_->watch(extent))
        return true;
    const auto promise = buffer.has_descriptor ? RegisteredMemory::promise_for(extent) : nullptr;
    return promise && !promise->is_unpinnable;
}

MrCache::Shared MrCache::acquire(Use use, UserBuffer buffer, const RailSet& rails,
                                 LinkCounters& counters)
{
    if (!may_pin_user_memory())
        return nullptr;
    const Extent extent = Extent::of(buffer.bytes);
    const bool is_filled = use == Use::borrowed || use == Use::sink;
    const bool is_worth_it_once =
        use == Use::source || use == Use::sink || extent.size() >= worth_registering_once;
    // The peer could write there again later, so such a key must not outlast its transfer.
    if (is_filled && (sink_access_on(rails) & remote_rights))
        return is_worth_it_once
                   ? try_register(extent, sink_access_on(rails) | relaxed, rails, counters)
                   : nullptr;

    allowance_ = std::min(allowance_ + extent.size() / bytes_moved_per_byte_ahead, most_ahead);
    if (Shared entry = find_valid(buffer); entry && entry->try_extend_to(rails, counters)) {
        by_age_.remove(*entry);
        by_age_.push_back(*entry);
        return entry;
    }
    const NoCancel no_cancel;
    Shared made = add_watched(extent, rails, counters);
    if (!made && buffer.has_descriptor)
        made = add_promised(extent, rails, counters);
    if (made || !is_worth_it_once)
        return made;

    if (use != Use::lent)
        return try_register(extent, (is_filled ? IBV_ACCESS_LOCAL_WRITE : 0) | relaxed, rails,
                            counters);
    // A loan may wait for long, and must not take what queues and buffers need.
    if (is_pinning_limited_ && !has_room_for(extent, rails))
        return nullptr;
    return try_register(extent, for_any_use, rails, counters);
}

MrCache::Shared MrCache::find(const Entries& entries, Extent extent)
{
    const auto after = entries.upper_bound(extent.start);
    if (after == entries.begin())
        return nullptr;
    const Shared& entry = std::prev(after)->second;
    return entry->extent_.contains(extent) ? entry : nullptr;
}

MrCache::Shared MrCache::find_valid(UserBuffer buffer)
{
    const Extent extent = Extent::of(buffer.bytes);
    review();
    if (const Shared entry = find(watched_, extent)) {
        if (!monitor_->confirm(extent))
            drop(*entry);
        review();
        if (by_age_.is_listed(*entry))
            return entry;
    }
    return buffer.has_descriptor ? find(promised_, extent) : nullptr;
}

// Watched first and pinned then, so that no loss falls between the two.
MrCache::Shared MrCache::add_watched(Extent extent, const RailSet& rails, LinkCounters& counters)
{
    const std::optional<Extent> mappings = monitor() ? monitor_->watch(extent) : std::nullopt;
    if (!mappings)
        return nullptr;
    review();
    Shared entry;
    if (const Extent wide = enclosing(extent, *mappings); wide != extent) {
        allowance_ -= std::min(allowance_, wide.size() - extent.size());
        if (make_room(wide, rails))
            entry = try_register(wide, for_any_use, rails, counters);
    }
    if (!entry && make_room(extent, rails))
        entry = try_register(extent, for_any_use, rails, counters);
    if (entry && monitor_->confirm(entry->extent_))
        insert(entry);
    return entry;
}

// A second buffer in one mapping suggests that there will be more.
Extent MrCache::enclosing(Extent extent, Extent mappings) const
{
    const auto after = watched_.lower_bound(mappings.end);
    // With libibverbs' protection, a child would lack whatever is pinned.
    if (after == watched_.begin() || !std::prev(after)->second->extent_.overlaps(mappings) ||
        ibv_is_fork_initialized() != IBV_FORK_UNNEEDED)
        return extent;
    const std::size_t most = std::min(allowance_, most_bytes_ / 2);
    Extent wide = mappings;
    if (wide.size() > most || !is_nearly_resident(wide)) {
        const auto reach = [&](std::size_t room) { return std::min(room, most / 2); };
        wide = resident_around(extent, {extent.start - reach(extent.start - mappings.start),
                                        extent.end + reach(mappings.end - extent.end)});
    }
    return monitor_->may_be_discarding(wide) ? extent : wide;
}

MrCache::Shared MrCache::add_promised(Extent extent, const RailSet& rails, LinkCounters& counters)
{
    const auto promise = RegisteredMemory::promise_for(extent);
    if (!promise || promise->is_unpinnable)
        return nullptr;
    Shared entry = is_nearly_resident(promise->extent) && make_room(promise->extent, rails)
                       ? try_register(promise->extent, for_any_use, rails, counters)
                       : nullptr;
    promise->is_unpinnable = !entry;
    if (entry) {
        entry->promise_ = promise;
        insert(entry);
    }
    return entry;
}

MrCache::Shared MrCache::try_register(Extent extent, unsigned access, const RailSet& rails,
                                      LinkCounters& counters)
{
    auto registration = std::make_shared<Registration>(*this, extent, access);
    return registration->try_extend_to(rails, counters) ? registration : nullptr;
}

Mr MrCache::pin(Rail& rail, const Registration& registration)
{
    const Extent extent = registration.extent_;
    if (extent.size() > rail.limits().max_mr_size)
        return {};
    const unsigned access =
        registration.access_ & ~(rail.domain().has_windows() ? 0 : IBV_ACCESS_MW_BIND);
    for (;;) {
        if (Mr mr = rail.domain().try_register(extent, access, registration.address_)) {
            pinned_bytes_ += extent.size();
            return mr;
        }
        const int error = errno;
        if (error == ENOMEM && evict(extent.size()))
            continue;
        if (!std::exchange(has_complained_, true))
            log::warn(concat(describe_failure(error, concat("pin ", extent.size(), " bytes")),
                             ", so they may be copied"));
        return {};
    }
}

void MrCache::insert(const Shared& entry)
{
    Entries& entries = entries_of(*entry);
    const Extent extent = entry->extent_;
    if (find(entries, extent)) // which could not be extended to some rail
        return;
    for (auto next = entries.lower_bound(extent.start);
         next != entries.end() && extent.contains(next->second->extent_);)
        drop(*next++->second);
    entries.emplace(extent.start, entry);
    by_age_.push_back(*entry);
}

// ---- Dropping entries

bool MrCache::has_room_for(Extent extent, const RailSet& rails)
{
    const std::size_t copies = most_rails - std::ranges::count(rails, nullptr);
    if (extent.size() > most_bytes_ / copies)
        return false;
    const std::size_t most_others = most_bytes_ - copies * extent.size();
    if (pinned_bytes_ > most_others)
        evict(pinned_bytes_ - most_others);
    return pinned_bytes_ <= most_others;
}

bool MrCache::make_room(Extent extent, const RailSet& rails)
{
    return has_room_for(extent, rails) &&
           (watched_.size() + promised_.size() < most_entries_ || evict_one());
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
    Registration* unused = by_age_.find_if([&](const Registration& entry) {
        return entries_of(entry).at(entry.extent_.start).use_count() == 1;
    });
    if (unused)
        drop(*unused);
    return unused;
}

// A transfer that is using it keeps it to the end.
void MrCache::drop(Registration& entry)
{
    by_age_.remove(entry);
    entries_of(entry).erase(std::uintptr_t{entry.extent_.start});
}

void MrCache::drop_stale()
{
    const std::uint64_t current = changes();
    std::uint64_t seen = losses_seen_;
    for (const Extent loss : monitor_ ? monitor_->losses_since(seen) : std::vector<Extent>{}) {
        for (auto after = watched_.lower_bound(loss.end);
             after != watched_.begin() && std::prev(after)->second->extent_.overlaps(loss);)
            drop(*std::prev(after)->second);
    }
    for (auto next = promised_.begin(); next != promised_.end();) {
        if (Registration& entry = *next++->second; entry.promise_->is_broken)
            drop(entry);
    }
    losses_seen_ = seen;
    changes_seen_ = current;
}

} // namespace weft::verbs
