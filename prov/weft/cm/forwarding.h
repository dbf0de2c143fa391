// Where the calls go that come to a port which several workers share.
#pragma once

#include <mutex>
#include <stop_token>
#include <unordered_map>

#include "base/os/event_fd.h"
#include "cm/passive_handshake.h"

namespace weft {

class Worker;

// Safe for any thread, but not under a progress lock. A key is a context's number or, at a passive
// endpoint, a caller's id.
class Forwarding {
public:
    using Key = std::uint64_t;

    void add(Key key, Worker& worker);
    // Afterwards no call is on its way to the worker.
    void remove(Key key, const Worker& worker);

    // Calls `take` only if there is a worker for the key, and returns whether there is.
    bool forward(Key key, const std::function<IncomingConnection()>& take,
                 const std::stop_token& stop);

    // Rung at each add(), for the calls that wait.
    const EventFd& bell() const { return bell_; }

private:
    std::mutex mutex_;
    std::unordered_map<Key, Worker*> workers_;
    EventFd bell_;
};

} // namespace weft
