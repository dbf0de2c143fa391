// An endpoint's background thread. It makes the connections, and makes progress when the
// application does not: quickly while accepted sends have yet to leave, and rarely otherwise.
#pragma once

#include <thread>

#include "api/connector.h"
#include "api/triggers.h"

namespace weft {

class Caretaker : public ListHook<> {
public:
    Caretaker(ProgressLock& lock, Transport& transport, Connector& connector, Triggers& triggers);
    ~Caretaker();

    // For unloading the plugin while endpoints are open, as at exit.
    static void stop_all();

private:
    void stop();
    void run() noexcept;
    void wait_and_work();
    bool step_in(const ProgressLock::Guest& guest);
    Duration next_pace(bool has_moved, Instant now);

    ProgressLock& lock_;
    Transport& transport_;
    Connector& connector_;
    Triggers& triggers_;
    Duration pace_; // at which it looks whether the application polls
    Instant next_tick_;
    Instant next_service_;
    std::uint64_t polls_seen_ = 0;
    Instant last_move_;
    std::stop_source stop_;
    pid_t process_ = getpid();
    std::thread thread_;
};

} // namespace weft
