// Handlers that drop, in a forked child, what only the parent may use.
#pragma once

#include <atomic>
#include <functional>
#include <mutex>

#include "base/list.h"
#include "base/non_movable.h"

namespace weft {

// Recursive. Unlike the C library's, it still knows its owner in a forked child.
class ForkMutex {
public:
    void lock();
    void unlock();
    bool is_held_by_this_thread() const { return owner_ == __builtin_thread_pointer(); }

private:
    std::mutex mutex_;
    std::atomic<const void*> owner_{nullptr};
    unsigned depth_ = 0;
};

// In the child of each fork during its life, it calls `in_child`, which must be async-signal-safe.
class ForkHandler : public ListHook<>, NonMovable {
public:
    explicit ForkHandler(std::function<void()> in_child);
    ~ForkHandler();

    // No thread forks while this lives.
    [[nodiscard]] static std::unique_lock<ForkMutex> block_forks();

    // For a child whose earlier fork handler has called weft: does now what weft's own would do.
    static void catch_up_with_fork();

    // Registers the fork handlers, which the C library drops when the plugin is unloaded.
    static void install();

private:
    static void run_all();

    std::function<void()> in_child_;
};

} // namespace weft
