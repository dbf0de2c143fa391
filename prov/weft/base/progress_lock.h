// The lock around one unit of progress: a domain, or the endpoints that share completion queues.
//
// It is asymmetric. The application enters with two plain stores and a load. A guest (a background
// thread, or a rare control call) pays for both sides with membarrier(2), which orders the
// application's store and load as a fence would. Where that call is missing, under TSan, and once
// two threads that promised no serialization have met, everybody takes the mutex.
#pragma once

#include <atomic>
#include <mutex>

#include "base/bytes.h"

namespace weft {

// What the application has promised about its own threads.
enum class Callers { serialized, concurrent };

class alignas(cache_line) ProgressLock {
public:
    explicit ProgressLock(Callers callers);

    // What every call of run() must be made with.
    Callers callers() const { return callers_; }

    // Runs `work` as the application.
    template <Callers callers, class Work>
    [[gnu::always_inline]] auto run(Work&& work)
    {
        const Hold hold{*this, try_enter<callers>() ? false : enter_slowly()};
        return work();
    }

    // The same for `work` that cannot throw and returns whether it succeeded. Rather than take the
    // mutex, this fails.
    template <Callers callers, class Work>
    [[gnu::always_inline]] bool try_run(Work&& work)
    {
        if (!try_enter<callers>())
            return false;
        const Hold hold{*this, false};
        return work();
    }

    class Guest {
    public:
        explicit Guest(ProgressLock& lock);
        ~Guest();
        Guest(const Guest&) = delete;
        Guest& operator=(const Guest&) = delete;

        bool is_in_the_way() const { return lock_.waiting_.load(std::memory_order_relaxed) > 0; }

    private:
        ProgressLock& lock_;
    };

private:
    struct Hold {
        ProgressLock& lock;
        bool has_mutex;

        [[gnu::always_inline]] ~Hold()
        {
            if (has_mutex) [[unlikely]]
                lock.mutex_.unlock();
            else // Pairs with the acquire in close_fast_path().
                lock.inside_.store(false, std::memory_order_release);
        }
    };

    template <Callers callers>
    [[gnu::always_inline]] bool try_enter()
    {
        if constexpr (callers == Callers::concurrent) {
            if (favourite_.load(std::memory_order_relaxed) != __builtin_thread_pointer())
                return false;
        }
        inside_.store(true, std::memory_order_relaxed);
        std::atomic_signal_fence(std::memory_order_seq_cst);
        // Pairs with the release in ~Guest().
        if (!closed_.load(std::memory_order_acquire)) [[likely]]
            return true;
        inside_.store(false, std::memory_order_release);
        return false;
    }

    // Takes the mutex, and returns true.
    bool enter_slowly();
    void lock_mutex();
    void close_fast_path();

    std::atomic<bool> inside_{false};
    std::atomic<bool> closed_{false};
    std::atomic<const void*> favourite_{nullptr}; // the one concurrent caller with a fast path
    std::atomic<unsigned> waiting_{0};
    Callers callers_;
    bool closed_for_good_ = false;
    std::mutex mutex_;
};

} // namespace weft
