// Learns through userfaultfd(2) when memory loses its pages: by munmap, mremap, mmap over it, brk
// or madvise. A mapping can have only one watcher, so a process has one. Safe for any thread.
//
// The kernel holds up the thread that unmaps, with whatever locks it has, until a thread of ours
// has read the event. That thread therefore never allocates, and nor does whoever holds its mutex.
#pragma once

#include <array>
#include <optional>
#include <thread>
#include <vector>

#include "base/list.h"
#include "base/os/clock.h"
#include "base/os/event_fd.h"
#include "base/os/mapping.h"
#include "mem/extent.h"

namespace weft {

class MemoryMonitor : NonMovable {
public:
    // What must stop using pinned pages before a call that may take them away returns. Our thread
    // calls it at every event, so it must neither allocate nor lock.
    class Guard : public ListHook<> {
    public:
        virtual void engage() noexcept = 0;
        // Returns once that has taken effect, or at the deadline.
        virtual void await(Instant deadline) noexcept = 0;

    protected:
        Guard() : ListHook{} {}
        ~Guard() = default;
    };

    // A guard that takes longer, such as one whose peer has died, is not waited for.
    static constexpr std::chrono::milliseconds longest_engaging{200};

    // Throws if the kernel will not tell.
    static std::shared_ptr<MemoryMonitor> of_this_process();
    // For unloading the plugin. From then on, all memory counts as lost.
    static void stop_all();

    MemoryMonitor();
    ~MemoryMonitor() { stop(); }

    // Returns the mappings around `memory`, if every later loss within them will be reported.
    std::optional<Extent> watch(Extent memory);
    // Whether another thread may be about to discard some of it, which has been reported already.
    bool may_be_discarding(Extent memory) const;

    // For memory that has been watched and then pinned. Returns false if it has been replaced in a
    // way that makes no event, as shmat() can. Afterwards count() covers all that any thread had
    // begun.
    bool confirm(Extent memory);

    void add(Guard& guard);
    void remove(Guard& guard);

    // Changes before the guards are engaged for a loss.
    std::uint64_t activity() const { return activity_; }
    // The number of losses so far.
    std::uint64_t count() const;
    // Those since `count` had this value, which is then advanced.
    std::vector<Extent> losses_since(std::uint64_t& count);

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

    void run() noexcept;
    void take_events();
    void engage_guards();
    void record(const Invalidation& loss);
    bool settle() const;
    bool start_watching(Extent extent) const;
    bool is_watched(std::uintptr_t first_page, std::size_t pages) const;
    void forget_changed();
    void stop_watching_known();
    void stop();

    Fd events_;
    EventFd stop_event_;
    Mapping probe_; // a watched page, to ask about

    mutable std::mutex mutex_;
    bool is_stopped_ = false;
    std::atomic<std::uint64_t> activity_{0};
    std::uint64_t count_ = 0;
    std::array<Invalidation, log_size> log_{};
    List<Guard> guards_;
    Instant unlogged_over_at_; // of the losses that have left the log

    // Spares reading the list of mappings.
    std::mutex known_mutex_;
    std::vector<KnownMapping> known_;
    std::uint64_t known_at_ = 0;

    pid_t process_ = getpid();
    std::thread thread_;
};

} // namespace weft
