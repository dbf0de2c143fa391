// Work that the caller does not wait for, done in order on a thread of its own.
#pragma once

#include <condition_variable>
#include <deque>

#include "base/os/background_thread.h"
#include "base/os/clock.h"

namespace weft {

// What has not been begun when it is destroyed is dropped.
class WorkQueue {
public:
    explicit WorkQueue(const char* name)
        : thread_(
              name, [this](const std::stop_token& stop) { run_next(stop); }, [this] { add([] {}); })
    {}

    void add(std::function<void()> work)
    {
        const std::lock_guard lock{mutex_};
        queue_.push_back(std::move(work));
        has_work_.notify_one();
    }

private:
    void run_next(const std::stop_token& stop)
    {
        std::unique_lock lock{mutex_};
        // Plain wait() needs libstdc++ 12, and the process may have loaded an older one.
        has_work_.wait_until(lock, never, [&] { return !queue_.empty(); });
        const std::function<void()> work = std::move(queue_.front());
        queue_.pop_front();
        lock.unlock();
        if (!stop.stop_requested())
            work();
    }

    std::mutex mutex_;
    std::condition_variable has_work_;
    std::deque<std::function<void()>> queue_;
    BackgroundThread thread_;
};

} // namespace weft
