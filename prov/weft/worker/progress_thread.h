// A worker's background thread. It makes the connections, and makes progress when the application
// does not: quickly while accepted sends have yet to leave, and rarely otherwise. Under automatic
// progress it sleeps on the links for as long as the application stays away.
#pragma once

#include "api/ops/triggers.h"
#include "base/os/background_thread.h"
#include "cm/connection_manager.h"

namespace weft {

class ProgressThread {
public:
    ProgressThread(ProgressLock& lock, DataPath& data_path, ConnectionManager& connection_manager,
                   Triggers& triggers, bool is_automatic);
    ~ProgressThread();

private:
    void take_turn(const std::stop_token& stop);
    void wait_and_work(const std::stop_token& stop);
    bool step_in(const ProgressLock::Guest& guest);
    Duration next_pace(bool has_moved, Instant now);
    void stand_in();

    ProgressLock& lock_;
    DataPath& data_path_;
    ConnectionManager& connection_manager_;
    Triggers& triggers_;
    std::shared_ptr<Waker> waker_; // under automatic progress
    bool is_standing_in_ = false;
    Duration pace_; // at which it looks whether the application polls
    Duration pace_while_polled_;
    Instant next_tick_;
    Instant next_service_;
    std::uint64_t polls_seen_ = 0;
    Instant last_move_;
    BackgroundThread thread_;
};

} // namespace weft
