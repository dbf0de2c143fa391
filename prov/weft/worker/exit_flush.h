// At a normal exit, delivers what an endpoint that is still open has accepted and copied: injects,
// and sends that have completed. It says no goodbye, since the program may be ending on an error,
// and touches no buffer of the program's, since those may be gone.
#pragma once

#include <set>

#include "base/os/backoff.h"
#include "base/os/progress_lock.h"
#include "worker/data_path.h"

namespace weft {

class ExitFlush : public ListHook<>, NonMovable {
public:
    explicit ExitFlush(DataPath& data_path);
    ~ExitFlush();

    // The background threads must still be running, to make connections.
    static void run_all() noexcept;

private:
    // Both return whether it is over. `stuck` collects the poll sets whose locks are not to be had,
    // so that only the first of their endpoints waits.
    bool advance(StallTimeout& stall, std::set<const PollSet*>& stuck);
    bool advance_under_lock(StallTimeout& stall);

    DataPath& data_path_;
    pid_t process_ = getpid();
};

} // namespace weft
