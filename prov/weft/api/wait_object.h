#pragma once

#include <rdma/fi_eq.h>

#include "base/error.h"

namespace weft {

// How the application may wait on a queue: not at all, or through weft's own calls.
class WaitObject {
public:
    explicit WaitObject(fi_wait_obj kind) : kind_(kind)
    {
        if (kind != FI_WAIT_NONE && kind != FI_WAIT_UNSPEC && kind != FI_WAIT_YIELD) {
            throw Error(FI_ENOSYS, "wait_obj ", static_cast<int>(kind),
                        " is not offered; use FI_WAIT_NONE, FI_WAIT_UNSPEC or FI_WAIT_YIELD");
        }
    }

    bool allows_waiting() const { return kind_ != FI_WAIT_NONE; }

    int control(int command, void* argument) const
    {
        if (command != FI_GETWAITOBJ)
            return -FI_ENOSYS;
        if (!argument)
            return -FI_EINVAL;
        *static_cast<fi_wait_obj*>(argument) = kind_;
        return 0;
    }

    // A negative timeout is for ever.
    static Instant deadline_after(int milliseconds)
    {
        return milliseconds < 0 ? never : Clock::now() + std::chrono::milliseconds{milliseconds};
    }

private:
    fi_wait_obj kind_;
};

} // namespace weft
