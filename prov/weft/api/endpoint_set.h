#pragma once

#include <mutex>
#include <span>
#include <vector>

namespace weft {

class Endpoint;

// The enabled endpoints that some object has to reach. Safe for any thread, but not under a
// progress lock, which ranks below the mutex here.
class EndpointSet {
public:
    // None of them can finish closing while this lives.
    struct Held : std::span<Endpoint* const> {
        std::unique_lock<std::mutex> lock;
    };

    void add(Endpoint& endpoint)
    {
        const std::lock_guard lock{mutex_};
        endpoints_.push_back(&endpoint);
    }

    void remove(Endpoint& endpoint)
    {
        const std::lock_guard lock{mutex_};
        std::erase(endpoints_, &endpoint);
    }

    Held hold()
    {
        std::unique_lock lock{mutex_};
        return {{endpoints_}, std::move(lock)};
    }

    // Empty if another thread holds them.
    Held try_hold()
    {
        std::unique_lock lock{mutex_, std::try_to_lock};
        return lock ? Held{{endpoints_}, std::move(lock)} : Held{};
    }

private:
    std::mutex mutex_;
    std::vector<Endpoint*> endpoints_;
};

} // namespace weft
