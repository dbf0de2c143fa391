// A descriptor that any thread can make readable.
#pragma once

#include <sys/eventfd.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "base/os/fd.h"

namespace weft {

class Bell {
public:
    int fd() const { return event_.get(); }

    // Raw, since the data path must reach no cancellation point.
    void ring() const noexcept
    {
        const eventfd_t one = 1;
        syscall(SYS_write, fd(), &one, sizeof one);
    }

    void silence() const
    {
        eventfd_t rings = 0;
        eventfd_read(fd(), &rings);
    }

private:
    Fd event_ =
        Fd::opened_to("create an event", [] { return eventfd(0, EFD_NONBLOCK | EFD_CLOEXEC); });
};

} // namespace weft
