#pragma once

#include <pthread.h>

#include "base/non_movable.h"

namespace weft {

// Holds off pthread_cancel, whose unwinding would end the process at the first noexcept frame.
// The data path has no need of it: it makes raw system calls, which are not cancellation points.
class NoCancel : NonMovable {
public:
    NoCancel() { pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &previous_); }
    ~NoCancel() { pthread_setcancelstate(previous_, nullptr); }

private:
    int previous_ = PTHREAD_CANCEL_ENABLE;
};

} // namespace weft
