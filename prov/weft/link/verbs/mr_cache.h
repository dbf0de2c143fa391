// Registers user memory with a link's adapters, behind a bounded cache that cannot go stale.
#pragma once

#include <map>
#include <tuple>

#include "link/verbs/queue_pair.h"
#include "mem/memory_monitor.h"

namespace weft::verbs {

class MrCache;

inline Extent extent_of(const iovec& piece)
{
    return Extent::of(piece.iov_base, piece.iov_len);
}

// The first call must come before any memory is registered.
bool may_pin_user_memory();

// Exactly these bytes, on any number of rails. It stays pinned for as long as this lives.
class Registration : public ListHook<> {
public:
    // `access` holds IBV_ACCESS_ flags.
    Registration(MrCache& mr_cache, Extent extent, unsigned access);
    ~Registration();

    Extent extent() const { return extent_; }

    // Returns whether it is registered on the rails of the first `stripes` queue pairs.
    bool try_extend_to(const QueuePairSet& qps, std::size_t stripes);

    // For memory within it, and rails to which it extends.
    ibv_sge local(const Rail& rail, Bytes memory) const;
    RemoteAddress remote(const QueuePairSet& qps, const void* start) const;

private:
    friend MrCache;

    auto key() const { return std::tuple{access_, extent_.start, extent_.end}; } // in the cache
    std::uint64_t address_of(const void* start) const;

    MrCache& mr_cache_;
    Extent extent_;
    unsigned access_;
    std::uint64_t address_; // by which adapters know its first byte
    std::array<MrHandle, most_rails> keys_;
};

class MrCache {
public:
    enum class Purpose : unsigned {
        source = 0,
        destination = IBV_ACCESS_LOCAL_WRITE,
        remote_read = IBV_ACCESS_REMOTE_READ,
    };

    // Narrows the cache's limits to the adapter's, and lets the rail evict entries.
    void add_rail(Rail& rail);

    // For one transfer over the first `stripes` queue pairs. Null if it should be copied instead.
    std::shared_ptr<Registration> acquire(Purpose purpose, Bytes memory, const QueuePairSet& qps,
                                          std::size_t stripes);

    // Null if memory cannot be watched, or must not be pinned.
    MemoryMonitor* watch();
    // For memory that is to stay pinned outside the cache. Makes room for it if it can.
    bool has_room_for(std::size_t bytes);

    // Changes when watched memory has lost pages.
    std::uint64_t losses() const { return watch_ ? watch_->count() : 0; }
    void drop_lost();
    // Drops the entries through which a peer could read some of this.
    void drop_remote_readable(Extent memory);

private:
    friend Registration;

    using Key = std::tuple<unsigned, std::uintptr_t, std::uintptr_t>; // access, start and end

    std::shared_ptr<Registration> find(const Key& wanted);
    bool evict(std::size_t bytes);
    bool evict_one();
    void drop(Registration& entry);
    MrHandle pin(Rail& rail, const Registration& registration);

    std::uint64_t real_address_bits_ = 0; // that a registration's address must keep
    std::size_t most_entries_ = 1024;
    std::size_t most_bytes_ = 0;
    std::size_t pinned_bytes_ = 0; // once for each rail
    bool has_tried_to_watch_ = false;
    bool has_complained_ = false;
    std::shared_ptr<MemoryMonitor> watch_;
    std::uint64_t losses_seen_ = 0;
    List<Registration> by_age_; // the least recently used first
    std::map<Key, std::shared_ptr<Registration>> entries_;
};

} // namespace weft::verbs
