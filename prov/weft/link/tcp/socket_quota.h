// A place among the sockets that a process may add to its connections. Most of its descriptors
// should stay its own.
#pragma once

#include <algorithm>
#include <atomic>

#include "base/non_movable.h"
#include "base/os/descriptor_limit.h"

namespace weft::tcp {

class SocketQuota : NonMovable {
public:
    SocketQuota() { ++taken; }
    ~SocketQuota() { --taken; }

    // Before taking one. Subflows must leave room for the probes that get them out of a stall.
    static bool has_room_for_subflow() { return taken < share(); }
    static bool has_room_for_probe() { return taken < share() + share() / 2 + 2; }

    // The kernel gives the lowest number that is free, so a high one shows that few are left.
    static bool can_spare(int socket)
    {
        return static_cast<std::size_t>(socket) < descriptor_limit() / 8 * 7;
    }

private:
    static std::size_t share() { return std::min<std::size_t>(descriptor_limit() / 8, 512); }

    static inline constinit std::atomic<std::size_t> taken{0};
};

} // namespace weft::tcp
