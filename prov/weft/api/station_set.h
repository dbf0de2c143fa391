#pragma once

#include <algorithm>
#include <mutex>
#include <span>
#include <vector>

namespace weft {

class Station;

// The stations that some object has to reach. Safe for any thread, but not under a
// progress lock, which ranks below the mutex here.
class StationSet {
public:
    // None of them can finish closing while this lives.
    struct Held : std::span<Station* const> {
        std::unique_lock<std::mutex> lock;
    };

    void add(Station& station)
    {
        const std::lock_guard lock{mutex_};
        stations_.push_back(&station);
    }

    // Undoes one add().
    void remove(Station& station)
    {
        const std::lock_guard lock{mutex_};
        if (const auto found = std::find(stations_.begin(), stations_.end(), &station);
            found != stations_.end())
            stations_.erase(found);
    }

    Held hold()
    {
        std::unique_lock lock{mutex_};
        return {{stations_}, std::move(lock)};
    }

    // Empty if another thread holds them.
    Held try_hold()
    {
        std::unique_lock lock{mutex_, std::try_to_lock};
        return lock ? Held{{stations_}, std::move(lock)} : Held{};
    }

private:
    std::mutex mutex_;
    std::vector<Station*> stations_;
};

} // namespace weft
