// Learns through userfaultfd(2) when memory loses its pages: by munmap, mremap, mmap over it, brk
// or madvise. A mapping can have only one watcher, so a process has one. Safe for any thread.
//
// The kernel holds up the thread that unmaps, with whatever locks it has, until a thread of ours
// has read the event. That thread therefore never allocates, and nor does whoever holds its mutex.
#pragma once

#include <array>
#include <thread>
#include <vector>

#include "base/os/clock.h"
#include "base/os/event_fd.h"
#include "base/os/mapping.h"
#include "mem/extent.h"

namespace weft {

class MemoryMonitor : NonMovable {
public:
    // A word that tells whether some memory still has its pages, even to a peer that reads it while
    // this process does nothing. It changes before the call that unmaps returns, and as it ends.
    class Sentinel : NonMovable {
    public:
        // Added to the value for a moment, while that may be about to change.
        static constexpr std::uint64_t unsure = 1;
        // Neither of the two returns sooner than this after the change. A peer that has seen the
        // value can therefore rely on it for so long. This is part of the wire protocol.
        static constexpr std::chrono::microseconds notice{20};

        Sentinel(MemoryMonitor& monitor, std::size_t slot, std::uint64_t value)
            : monitor_(monitor), slot_(slot), value_(value)
        {}
        ~Sentinel();

        std::size_t offset() const { return slot_ * sizeof(std::uint64_t); } // in sentinels()
        std::uint64_t value() const { return value_; }                       // while all is well
        bool is_invalidated() const;

    private:
        MemoryMonitor& monitor_;
        std::size_t slot_;
        std::uint64_t value_;
    };

    // Throws if the kernel will not tell.
    static std::shared_ptr<MemoryMonitor> of_this_process();
    // For unloading the plugin. From then on, all memory counts as lost.
    static void stop_all();

    MemoryMonitor();
    ~MemoryMonitor() { stop(); }

    // Returns whether every later loss within `memory` will be reported.
    bool watch(Extent memory);

    // For memory that has been watched and then pinned. Returns false if it has been replaced in a
    // way that makes no event, as shmat() can.
    bool confirm(Extent memory);

    // The number of losses so far.
    std::uint64_t count() const { return count_.load(std::memory_order_acquire); }
    // Waits until that includes all that any thread has begun. Returns false if it cannot.
    bool settle() const;
    // Those since `count` had this value, which is then advanced.
    std::vector<Extent> losses_since(std::uint64_t& count);

    // Null if all are in use, or if the memory may be losing pages right now.
    std::unique_ptr<Sentinel> make_sentinel(Extent memory);
    Bytes sentinels() const { return {words_.as<std::byte>(), words_.size()}; }

private:
    struct Invalidation {
        Extent extent;
        Instant over_at; // madvise reports first, and takes the pages afterwards
    };
    struct KnownMapping {
        Extent extent;
        unsigned lookups_left; // 0 if it is watched
    };
    static constexpr std::size_t log_size = 1024;
    static constexpr std::size_t most_sentinels = 1024;

    void run() noexcept;
    void take_events();
    void record(const Invalidation& loss);
    template <class Visit>
    void for_each_sentinel(Visit visit);
    std::atomic<std::uint64_t>& word(std::size_t slot) const;
    bool start_watching(Extent extent) const;
    bool is_watched(std::uintptr_t first_page, std::size_t pages) const;
    void forget_changed();
    void stop_watching_known();
    void stop();

    Fd events_;
    EventFd stop_event_;
    Mapping probe_; // a watched page, to ask about
    Mapping words_;

    mutable std::mutex mutex_;
    bool is_stopped_ = false;
    std::atomic<std::uint64_t> count_{0};
    std::array<Invalidation, log_size> log_{};
    std::array<Extent, most_sentinels> guarded_{}; // empty for a free slot
    std::size_t sentinel_count_ = 0;
    std::uint64_t sentinels_posted_ = 0;

    // Spares reading the list of mappings.
    std::mutex known_mutex_;
    std::vector<KnownMapping> known_;
    std::uint64_t known_at_ = 0;

    pid_t process_ = getpid();
    std::thread thread_;
};

} // namespace weft
