#pragma once

#include <algorithm>
#include <mutex>
#include <span>
#include <vector>

namespace weft {

class Worker;

// The workers that some object has to reach. Safe for any thread, but not under a
// progress lock, which ranks below the mutex here.
class WorkerSet {
public:
    // None of them can finish closing while this lives.
    struct Held : std::span<Worker* const> {
        std::unique_lock<std::mutex> lock;
    };

    void add(Worker& worker)
    {
        const std::lock_guard lock{mutex_};
        workers_.push_back(&worker);
    }

    // Undoes one add().
    void remove(Worker& worker)
    {
        const std::lock_guard lock{mutex_};
        if (const auto found = std::find(workers_.begin(), workers_.end(), &worker);
            found != workers_.end())
            workers_.erase(found);
    }

    Held hold()
    {
        std::unique_lock lock{mutex_};
        return {{workers_}, std::move(lock)};
    }

    // Empty if another thread holds them.
    Held try_hold()
    {
        std::unique_lock lock{mutex_, std::try_to_lock};
        return lock ? Held{{workers_}, std::move(lock)} : Held{};
    }

private:
    std::mutex mutex_;
    std::vector<Worker*> workers_;
};

} // namespace weft
