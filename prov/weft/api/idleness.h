#pragma once

#include <unistd.h>

#include <algorithm>

namespace weft {

// Tells a poller when to give its core away, because the peer that it waits for may be waiting for
// that core. This is likely if the host has more peers than cores, and possible in any case: a
// cpuset, or ranks that never talk to this one.
class Idleness {
public:
    void end() { polls_ = 0; }

    // Follows a poll that found nothing. `local_peers` is called only once that has gone on.
    [[gnu::always_inline]] bool should_yield(auto local_peers)
    {
        if (++polls_ < patience_)
            return false;
        const bool is_crowded = local_peers() >= cores_;
        patience_ = is_crowded ? polls_when_crowded : polls_before_yielding;
        return is_crowded || (polls_ >= polls_before_yielding_anyway && polls_ % 64 == 0);
    }

private:
    static constexpr unsigned polls_when_crowded = 8;
    static constexpr unsigned polls_before_yielding = 128;
    static constexpr unsigned polls_before_yielding_anyway = 16384;

    unsigned polls_ = 0;
    unsigned patience_ = polls_before_yielding;
    std::size_t cores_ = std::max(sysconf(_SC_NPROCESSORS_ONLN), 1L);
};

} // namespace weft
