// A place among the sockets that a process may add to its connections. Most of its descriptors
// should stay its own.
#pragma once

#include <sys/resource.h>

#include <algorithm>
#include <atomic>

#include "base/non_movable.h"

namespace weft::tcp {

class SocketQuota : NonMovable {
public:
    SocketQuota() { ++taken; }
    ~SocketQuota() { --taken; }

    // Before taking one. Subflows must leave room for the probes that get them out of a stall.
    static bool has_room_for_subflow() { return taken < share(); }
    static bool has_room_for_probe() { return taken < share() + share() / 2 + 2; }

    // The kernel gives the lowest number that is free, so a high one shows that few are left.
    static bool can_spare(int socket) { return static_cast<rlim_t>(socket) < limit() / 8 * 7; }

private:
    static rlim_t limit()
    {
        rlimit limits{};
        getrlimit(RLIMIT_NOFILE, &limits);
        return limits.rlim_cur;
    }
    static std::size_t share() { return std::min<rlim_t>(limit() / 8, 512); }

    static inline constinit std::atomic<std::size_t> taken{0};
};

} // namespace weft::tcp
