// Whether the kernel at the other end of a connection still answers.
//
// TCP_USER_TIMEOUT cannot tell: it also ends a connection to a stopped process whose window is
// full. So silence only makes a connection suspect, and a new connection settles the matter.
#pragma once

#include <cstdint>

#include "base/os/clock.h"

namespace weft {

// How long a connection may be silent, where its host may be for `timeout`.
Duration patience_for(Duration timeout);

class Keepalive {
public:
    // Makes the kernel ask for signs of life while the connection is idle.
    static void start_probes(int socket, Duration timeout);

    // It starts those.
    Keepalive(int socket, Duration timeout);

    // Makes a system call only if the last sign of life is old.
    bool is_suspect(Instant now);
    Instant last_heard() const { return last_heard_; }

private:
    int socket_;
    bool was_resending_ = false;
    Duration patience_;
    Instant last_heard_ = Clock::now();
    std::uint64_t bytes_acknowledged_ = 0;
};

} // namespace weft
