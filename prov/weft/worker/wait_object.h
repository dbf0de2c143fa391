// How the application may wait for a queue or a counter, and the waiting itself.
#pragma once

#include <rdma/fi_eq.h>

#include <memory>

#include "worker/spin_backoff.h"
#include "worker/waker.h"

namespace weft {

class WaitObject {
public:
    enum class Progress { none, some, enough };

    // What is waited for.
    struct Goal {
        std::function<Progress()> poll; // which takes nothing away
        // Sees to it that any progress from now on reaches the waker. Returns whether it made some.
        std::function<bool()> prepare_to_sleep;
    };

    explicit WaitObject(fi_wait_obj kind);

    bool allows_waiting() const { return kind_ != FI_WAIT_NONE; }
    const std::shared_ptr<Waker>& waker() const { return waker_; }

    int control(int command, void* argument) const;

    // Returns whether the goal was reached before the wait was over.
    bool wait(const Goal& goal, InterruptibleWait& wait);
    // As fi_trywait(3).
    int try_wait(const Goal& goal);

private:
    bool sleeps() const { return kind_ == FI_WAIT_UNSPEC || kind_ == FI_WAIT_FD; }
    bool try_to_sleep(const Goal& goal, InterruptibleWait& wait);

    fi_wait_obj kind_;
    std::shared_ptr<Waker> waker_ = std::make_shared<Waker>();
    std::atomic<bool> was_brief_{true};
    SpinBackoff spins_;
};

} // namespace weft
