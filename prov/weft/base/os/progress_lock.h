// The lock around one unit of progress: a domain, or the endpoints that share completion queues.
//
// It is asymmetric. The application enters with two plain stores and a load. A guest (a background
// thread, or a rare control call) pays for both sides with membarrier(2), which orders the
// application's store and load as a fence would. Where that call is missing, under TSan, and once
// two threads that promised no serialization have met, everybody takes the mutex.
#pragma once

#include <atomic>
#include <memory>
#include <mutex>
#include <optional>

#include "base/bytes.h"
#include "base/non_movable.h"
#include "base/os/clock.h"

namespace weft {

// What the application has promised about its own threads.
// As a template argument, `either` has a ProgressLock look that up.
enum class Callers { serialized, concurrent, either };

class alignas(cache_line) ProgressLock {
public:
    explicit ProgressLock(Callers callers);

    Callers callers() const { return callers_; }

    // From now on the two exclude each other. Any thread may be using either. Only `other` keeps a
    // fast path, and only if it is for concurrent callers.
    static void unite(std::shared_ptr<ProgressLock> one, std::shared_ptr<ProgressLock> other);

    // Withdraws the promise of serialized callers. Any thread may be using it.
    void admit_any_thread();

    // Runs `work` as the application.
    template <Callers callers = Callers::either, class Work>
    [[gnu::always_inline]] auto run(Work&& work)
    {
        const Hold hold{*this, try_enter<callers>() ? nullptr : &enter_slowly()};
        return work();
    }

    // The same for `work` that cannot throw and returns whether it succeeded. Rather than take the
    // mutex, this fails.
    template <Callers callers = Callers::either, class Work>
    [[gnu::always_inline]] bool try_run(Work&& work)
    {
        if (!try_enter<callers>())
            return false;
        const Hold hold{*this, nullptr};
        return work();
    }

    // For a thread of the application that has not called the lock's object. It enters only if that
    // costs the lock's own callers nothing, and never waits. Returns whether it has run `work`.
    template <class Work>
    bool try_run_in_passing(Work work)
    {
        const bool is_fast = callers_ == Callers::concurrent && try_enter<Callers::concurrent>();
        if (!is_fast && !try_lock_closed_mutex())
            return false;
        const Hold hold{*this, is_fast ? nullptr : this};
        work();
        return true;
    }

    // The two halves of try_run(), for a path that leaves in another function.
    template <Callers callers>
    [[gnu::always_inline]] bool try_enter()
    {
        if constexpr (callers == Callers::either) {
            return callers_ == Callers::serialized ? try_enter<Callers::serialized>()
                                                   : try_enter<Callers::concurrent>();
        } else if constexpr (callers == Callers::concurrent) {
            if (favourite_.load(std::memory_order_relaxed) != __builtin_thread_pointer())
                return false;
        }
        inside_.store(true, std::memory_order_relaxed);
        std::atomic_signal_fence(std::memory_order_seq_cst);
        // Pairs with the release in ~Guest().
        if (!closed_.load(std::memory_order_acquire)) [[likely]]
            return true;
        leave();
        return false;
    }

    // Pairs with the acquire in close_fast_path().
    [[gnu::always_inline]] void leave() { inside_.store(false, std::memory_order_release); }

    struct GaveUp {};

    class Guest : NonMovable {
    public:
        // With `patience`, throws GaveUp rather than wait for longer. The holder may never leave:
        // it may be calling exit() from a signal handler, and waiting for this very thread.
        explicit Guest(ProgressLock& lock, std::optional<Duration> patience = {});
        ~Guest();

        bool is_in_the_way() const { return lock_.waiting_.load(std::memory_order_relaxed) > 0; }

    private:
        ProgressLock& lock_;
    };

private:
    struct Hold {
        ProgressLock& lock;
        ProgressLock* mutex_holder;

        [[gnu::always_inline]] ~Hold()
        {
            if (mutex_holder) [[unlikely]]
                mutex_holder->mutex_.unlock();
            else
                lock.leave();
        }
    };

    // Both return the lock whose mutex they took: this one, or one that it has been united with.
    ProgressLock& enter_slowly();
    ProgressLock& lock_mutex(Instant deadline);
    bool try_lock_closed_mutex();
    // Returns false if it gave up.
    bool close_fast_path(Instant deadline);

    std::atomic<bool> inside_{false};
    std::atomic<bool> closed_{false};
    std::atomic<const void*> favourite_{nullptr}; // the one concurrent caller with a fast path
    std::atomic<unsigned> waiting_{0};
    Callers callers_;
    bool closed_for_good_ = false;
    std::timed_mutex mutex_;
    std::shared_ptr<ProgressLock> successor_;
};

// A thread that may have to enter any lock. The application's promise about its threads covers only
// the lock of the object that it has called, so everywhere else the thread is a guest.
struct Caller {
    const ProgressLock* own = nullptr;
    std::optional<Duration> patience{}; // as a guest

    template <class Work>
    void enter(ProgressLock& lock, Work work) const
    {
        if (&lock == own)
            return lock.run(work);
        const ProgressLock::Guest guest{lock, patience};
        work();
    }
};

} // namespace weft
