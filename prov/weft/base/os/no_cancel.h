#pragma once

#include <pthread.h>

namespace weft {

// Holds off pthread_cancel, whose unwinding would end the process at the first noexcept frame.
// The data path has no need of it: it makes raw system calls, which are not cancellation points.
class NoCancel {
public:
    NoCancel() { pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &previous_); }
    ~NoCancel() { pthread_setcancelstate(previous_, nullptr); }
    NoCancel(const NoCancel&) = delete;
    NoCancel& operator=(const NoCancel&) = delete;

private:
    int previous_ = PTHREAD_CANCEL_ENABLE;
};

} // namespace weft
