// Registers user memory with an endpoint's adapters, behind a bounded cache that cannot go stale.
#pragma once

#include <map>
#include <tuple>

#include "link/verbs/queue_pair_set.h"
#include "mem/memory_monitor.h"

namespace weft::verbs {

class MrCache;

// Exactly these bytes, on any number of rails. It stays pinned for as long as this lives.
class Registration : public ListHook<> {
public:
    // `access` holds IBV_ACCESS_ flags.
    Registration(MrCache& mr_cache, Extent extent, unsigned access);
    ~Registration();
    Registration(const Registration&) = delete;
    Registration& operator=(const Registration&) = delete;

    Extent extent() const { return extent_; }

    // Returns whether it is registered for the first `qps` of the queue pair set.
    bool try_extend_to(const QueuePairSet& qp_set, std::size_t qps);

    // For memory within it, and rails to which it extends.
    ibv_sge local(const Rail& rail, Bytes memory) const;
    Remote remote(const QueuePairSet& qp_set, const void* start) const;

private:
    friend MrCache;

    std::uint64_t address_of(const void* start) const;

    MrCache& mr_cache_;
    Extent extent_;
    unsigned access_;
    std::uint64_t address_; // by which adapters know its first byte
    std::array<MemoryKey, most_rails> keys_;
};

class MrCache {
public:
    enum class Purpose : unsigned {
        source = 0,
        destination = IBV_ACCESS_LOCAL_WRITE,
        loan = IBV_ACCESS_REMOTE_READ,
    };

    // What all of the adapters allow.
    struct Limits {
        void narrow_to(const ibv_device_attr& device);

        std::size_t registrations = SIZE_MAX;
        std::uint64_t real_address_bits = 0; // that a registration's address must keep
    };

    MrCache(const Limits& limits, bool may_pin);

    // For one transfer over the first `qps` of the queue pair set. Null if that should be copied
    // instead.
    std::shared_ptr<Registration> acquire(Purpose purpose, Bytes memory, const QueuePairSet& qp_set,
                                          std::size_t qps);

    // Null if memory cannot be watched, or must not be pinned.
    MemoryMonitor* watch();
    // For memory that is to stay pinned outside the cache. Makes room for it if it can.
    bool has_room_for(std::size_t bytes);

    // Those entries that no transfer is using. Returns whether there were any.
    bool evict_all();

    // Changes when watched memory has lost pages.
    std::uint64_t losses() const { return watch_ ? watch_->count() : 0; }
    void drop_lost();
    // Drops the entries through which a peer could read some of this.
    void drop_loans(Extent memory);

private:
    friend Registration;

    using Key = std::tuple<unsigned, std::uintptr_t, std::uintptr_t>; // access, start and end

    static Key key_of(const Registration& entry);
    std::shared_ptr<Registration> find(const Key& wanted);
    bool evict_one();
    void drop(Registration& entry);
    MemoryKey pin(Rail& rail, const Registration& registration);

    bool may_pin_;
    std::uint64_t real_address_bits_;
    std::size_t most_entries_;
    std::size_t most_bytes_;
    std::size_t pinned_bytes_ = 0; // once for each rail
    bool has_tried_to_watch_ = false;
    bool has_complained_ = false;
    std::shared_ptr<MemoryMonitor> watch_;
    std::uint64_t losses_seen_ = 0;
    List<Registration> by_age_; // the least recently used first
    std::map<Key, std::shared_ptr<Registration>> entries_;
};

} // namespace weft::verbs
