// Registers user memory with a link's adapters, behind a bounded cache that cannot go stale.
//
// No entry has remote rights: peers get at one only through a window. So an entry may hold far more
// than the buffer that was asked for.
#pragma once

#include <map>

#include "link/verbs/queue_pair_set.h"
#include "mem/memory_monitor.h"
#include "mem/registered_memory.h"

namespace weft::verbs {

class MrCache;

// The first call must come before any memory is registered.
bool may_pin_user_memory();

// Exactly these bytes, on any number of rails. It stays pinned for as long as this lives.
class Registration : public ListHook<>, NonMovable {
public:
    // `access` holds IBV_ACCESS_ flags.
    Registration(MrCache& mr_cache, Extent extent, unsigned access);
    ~Registration();

    Extent extent() const { return extent_; }
    unsigned access() const { return access_; }
    // By which adapters know its first byte.
    std::uint64_t address() const { return address_; }

    // Returns whether it is registered on all of these.
    bool try_extend_to(const RailSet& rails, LinkCounters& counters);
    // Empty unless it extends to that rail.
    const Mr& on(const Rail& rail) const { return mrs_[rail.index()]; }

private:
    friend MrCache;

    MrCache& mr_cache_;
    Extent extent_;
    unsigned access_;
    std::uint64_t address_;
    std::array<Mr, most_rails> mrs_;
    std::shared_ptr<RegisteredMemory::Promise> promise_; // for an entry that is not watched
};

class MrCache {
public:
    // The first two can be copied through the stream instead, and the others only by the peer's
    // CPU.
    enum class Use { lent, borrowed, source, sink };

    // Narrows the cache's limits to the adapter's, and lets the rail evict entries.
    void add_rail(Rail& rail);

    // Whether a loan of it would cost less than a copy.
    bool is_worth_lending(UserBuffer buffer);
    // For one transfer. Null if it should be copied instead.
    std::shared_ptr<Registration> acquire(Use use, UserBuffer buffer, const RailSet& rails,
                                          LinkCounters& counters);

    // Null if memory cannot be watched, or must not be pinned.
    MemoryMonitor* monitor();
    // For memory that is to stay pinned outside the cache. Makes room for it if it can.
    bool has_room_for(Extent extent, const RailSet& rails);

    // Moves when memory may have lost pages, or a promise has been broken.
    std::uint64_t changes() const
    {
        return RegisteredMemory::breaches() + (monitor_ ? monitor_->activity() : 0);
    }
    // Drops the entries that this has made stale.
    void review()
    {
        if (changes() != changes_seen_) [[unlikely]]
            drop_stale();
    }

private:
    friend Registration;

    // By start. No entry contains another, so their ends are in order too.
    using Entries = std::map<std::uintptr_t, std::shared_ptr<Registration>>;
    using Shared = std::shared_ptr<Registration>;

    static constexpr std::size_t most_ahead = 512_MiB;

    static Shared find(const Entries& entries, Extent extent);
    Shared find_valid(UserBuffer buffer);
    Shared add_watched(Extent extent, const RailSet& rails, LinkCounters& counters);
    Shared add_promised(Extent extent, const RailSet& rails, LinkCounters& counters);
    Extent enclosing(Extent extent, Extent mappings) const;
    Shared try_register(Extent extent, unsigned access, const RailSet& rails,
                        LinkCounters& counters);
    bool make_room(Extent extent, const RailSet& rails);
    void insert(const Shared& entry);
    Entries& entries_of(const Registration& entry) { return entry.promise_ ? promised_ : watched_; }
    bool evict(std::size_t bytes);
    bool evict_one();
    void drop(Registration& entry);
    void drop_stale();
    Mr pin(Rail& rail, const Registration& registration);

    std::uint64_t real_address_bits_ = 0; // that a registration's address must keep
    std::size_t most_entries_ = 1024;
    std::size_t most_bytes_ = 0;
    bool is_pinning_limited_ = false;
    std::size_t pinned_bytes_ = 0; // once for each rail
    // What may be pinned that no transfer has asked for. Transfers earn it, so that memory which
    // keeps being unmapped is not pinned whole again and again.
    std::size_t allowance_ = most_ahead;
    bool has_tried_to_watch_ = false;
    bool has_complained_ = false;
    std::shared_ptr<MemoryMonitor> monitor_;
    std::uint64_t changes_seen_ = 0;
    std::uint64_t losses_seen_ = 0;
    List<Registration> by_age_; // the least recently used first
    Entries watched_;
    Entries promised_;
};

} // namespace weft::verbs
