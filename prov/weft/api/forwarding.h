// Where the calls go that come to a port which several stations share.
#pragma once

#include <mutex>
#include <stop_token>
#include <unordered_map>

#include "api/interview.h"
#include "base/bell.h"

namespace weft {

class Station;

// Safe for any thread, but not under a progress lock. A key is a context's number or, at a passive
// endpoint, a caller's id.
class Forwarding {
public:
    using Key = std::uint64_t;

    void add(Key key, Station& station);
    // Afterwards no call is on its way to the station.
    void remove(Key key, const Station& station);

    // Calls `take` only if there is a station for the key, and returns whether there is.
    bool forward(Key key, const std::function<Call()>& take, const std::stop_token& stop);

    // Rung at each add(), for the calls that wait.
    const Bell& bell() const { return bell_; }

private:
    std::mutex mutex_;
    std::unordered_map<Key, Station*> stations_;
    Bell bell_;
};

} // namespace weft
