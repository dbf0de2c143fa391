// What the progress thread does for one poll set. It makes the connections, and makes progress when
// the application does not: quickly while accepted sends have yet to leave, and rarely otherwise.
// Under automatic progress it sleeps on the links for as long as the application stays away.
#pragma once

#include "worker/poll_set.h"

namespace weft {

class BackgroundProgress {
public:
    // How long the thread waits for a lock before it turns to the other poll sets.
    static constexpr std::chrono::milliseconds patience{2};

    BackgroundProgress(PollSet& set, bool is_automatic);

    // Under automatic progress. While is_standing_in(), a visit is due when this is readable.
    Waker* waker() const { return waker_.get(); }
    bool is_standing_in() const { return is_standing_in_; }

    // `has_rung` is for the set's alarm, and `has_events` for its control sockets. Returns when to
    // visit again at the latest, or throws ProgressLock::GaveUp.
    Instant visit(bool has_rung, bool has_events);

private:
    Instant look_after(bool has_rung, bool has_events, bool is_asked_for);
    bool step_in(const ProgressLock::Guest& guest);
    Duration next_pace(bool has_moved, Instant now);

    PollSet& set_;
    std::shared_ptr<Waker> waker_;
    bool is_standing_in_ = false;
    Duration pace_; // at which it looks whether the application polls
    Duration pace_while_polled_;
    Instant next_service_;
    std::uint64_t polls_seen_ = 0;
    Instant last_move_;
};

} // namespace weft
