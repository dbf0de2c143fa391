#include "base/fd.h"

#include <fcntl.h>

#include <utility>

#include "base/error.h"
#include "base/no_cancel.h"

namespace weft {

Fd::Fd(int fd)
{
    try {
        *this = opened_by([fd] { return fd; });
    } catch (...) {
        ::close(fd);
        throw;
    }
}

Fd Fd::opened_by(const std::function<int()>& open)
{
    Fd result;
    result.owner_ = std::make_unique<Owner>();
    const auto no_fork = Uninherited::hold_off_forks();
    result.owner_->fd = open();
    return result;
}

Fd Fd::opened_to(std::string_view attempt, const std::function<int()>& open)
{
    return opened_by([&] { return checked(open(), attempt); });
}

Fd Fd::copy_of(int fd)
{
    return opened_to("open a descriptor", [fd] { return fcntl(fd, F_DUPFD_CLOEXEC, 0); });
}

Fd::Owner::~Owner()
{
    const auto no_fork = Uninherited::hold_off_forks();
    close();
}

void Fd::Owner::close()
{
    if (fd < 0)
        return;
    const NoCancel no_cancel;
    ::close(std::exchange(fd, -1));
}

} // namespace weft
