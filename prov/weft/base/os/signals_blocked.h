#pragma once

#include <csignal>
#include <initializer_list>

#include "base/non_movable.h"

namespace weft {

// Blocks signals in this thread, and so in the threads that it starts meanwhile. Faults are left
// out: one that is blocked kills the process, whatever handler the application has for it.
class SignalsBlocked : NonMovable {
public:
    SignalsBlocked()
    {
        sigset_t signals;
        sigfillset(&signals);
        for (const int fault : {SIGSEGV, SIGBUS, SIGFPE, SIGILL, SIGTRAP, SIGSYS})
            sigdelset(&signals, fault);
        pthread_sigmask(SIG_BLOCK, &signals, &previous_);
    }
    ~SignalsBlocked() { pthread_sigmask(SIG_SETMASK, &previous_, nullptr); }

    const sigset_t& previous() const { return previous_; }

private:
    sigset_t previous_{};
};

} // namespace weft
