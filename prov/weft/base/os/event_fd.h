// An eventfd, which any thread can make readable.
#pragma once

#include <sys/eventfd.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "base/os/fd.h"

namespace weft {

class EventFd {
public:
    int fd() const { return event_.get(); }

    // Raw, since the data path must reach no cancellation point.
    void signal() const noexcept
    {
        const eventfd_t one = 1;
        syscall(SYS_write, fd(), &one, sizeof one);
    }

    void clear() const
    {
        eventfd_t count = 0;
        eventfd_read(fd(), &count);
    }

private:
    Fd event_ =
        Fd::opened_to("create an event", [] { return eventfd(0, EFD_NONBLOCK | EFD_CLOEXEC); });
};

} // namespace weft
