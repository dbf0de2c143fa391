// The clock of the engine's flow control. While an endpoint holds senders back, the progress thread
// tells its receiver at a steady pace what the application has been doing.
#pragma once

#include "worker/poll_set.h"

namespace weft {

class BacklogReview : NonMovable {
public:
    // What it has to know of the domain.
    struct Domain {
        RegionTable& regions;
        bool has_automatic_progress;
    };

    BacklogReview(PollSet::Member& endpoint, Domain domain);
    ~BacklogReview();

    bool is_running() const { return next_ != never; }
    // An operation of the application has been refused with -FI_EAGAIN.
    void on_refused() { activity_.may_wait_otherwise = true; }
    // Returns when to call again.
    Instant advance(Instant now);

private:
    PollSet::Member& endpoint_;
    RegionTable& regions_;
    Activity activity_;
    Instant next_ = never;
    std::uint64_t polls_seen_ = 0;
    bool has_complained_ = false;
};

} // namespace weft
