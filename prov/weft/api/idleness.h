#pragma once

#include <sys/resource.h>
#include <unistd.h>

#include <algorithm>
#include <utility>

namespace weft {

// Tells a poller when to give its core away, because the peer that it waits for may be waiting for
// that core. This is likely if the host has more peers than cores, and possible in any case: a
// cpuset, or ranks that never talk to this one.
class Idleness {
public:
    void end() { effort_ = 0; }

    // Follows a short poll that found nothing. Returns false if it is time for should_yield().
    [[gnu::always_inline]] bool try_go_on()
    {
        if (((effort_ + 1) & (patience_ - 1)) == 0)
            return false;
        ++effort_;
        return true;
    }

    // Follows a full poll that found nothing. `local_peers` is called only once that has gone on.
    [[gnu::always_inline]] bool should_yield(auto local_peers)
    {
        effort_ = (effort_ | (full_poll - 1)) + 1;
        if ((effort_ & (patience_ - 1)) != 0)
            return false;
        const bool is_crowded = local_peers() >= cores_;
        patience_ = is_crowded && has_rivals() ? patience_with_rivals : usual_patience;
        return is_crowded || effort_ >= effort_before_yielding_anyway;
    }

private:
    // Whether another thread has had this core lately. If not, yielding only delays what comes.
    [[gnu::noinline]] bool has_rivals()
    {
        if (patience_ == patience_with_rivals && ++yields_ % yields_between_looks != 0)
            return true;
        rusage usage{};
        getrusage(RUSAGE_THREAD, &usage);
        return std::exchange(switches_, usage.ru_nivcsw) != usage.ru_nivcsw;
    }

    static constexpr unsigned yields_between_looks = 32;
    // Effort is counted in short polls. All of these are powers of two.
    static constexpr unsigned full_poll = 4;
    static constexpr unsigned patience_with_rivals = 16;
    static constexpr unsigned usual_patience = 1024;
    static constexpr unsigned effort_before_yielding_anyway = 65536;

    unsigned effort_ = 0;
    unsigned patience_ = usual_patience;
    unsigned yields_ = 0;
    long switches_ = 0;
    std::size_t cores_ = std::max(sysconf(_SC_NPROCESSORS_ONLN), 1L);
};

} // namespace weft
