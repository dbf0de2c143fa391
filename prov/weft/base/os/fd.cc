#include "base/os/fd.h"

#include <fcntl.h>

#include <array>
#include <utility>

#include "base/error.h"
#include "base/os/no_cancel.h"

namespace weft {
namespace {

// Guarded by the lock that blocks forks.
struct Placeholders {
    // Reading or writing an O_PATH descriptor fails just as if it were closed.
    void fill_gaps()
    {
        for (int fd = 0; fd <= STDERR_FILENO; ++fd) {
            if (fcntl(fd, F_GETFD) >= 0)
                continue;
            const int placeholder = open("/", O_PATH | O_CLOEXEC);
            if (placeholder > STDERR_FILENO) // The application was quicker.
                close(placeholder);
            else if (placeholder >= 0)
                is_at[placeholder] = true;
        }
    }

    void remove()
    {
        for (int fd = 0; fd <= STDERR_FILENO; ++fd) {
            // The application may have put something else there meanwhile.
            if (std::exchange(is_at[fd], false) && fcntl(fd, F_GETFL) == O_PATH)
                close(fd);
        }
    }

    std::array<bool, STDERR_FILENO + 1> is_at{};
    unsigned users = 0;
};
constinit Placeholders placeholders;
const ForkHandler no_placeholders_in_children{[] {
    placeholders.remove();
    placeholders.users = 0;
}};

} // namespace

StdioReserved::StdioReserved()
{
    const NoCancel no_cancel;
    const auto no_fork = ForkHandler::block_forks();
    ++placeholders.users;
    placeholders.fill_gaps();
}

StdioReserved::~StdioReserved()
{
    const int error = errno; // of what was opened
    const NoCancel no_cancel;
    const auto no_fork = ForkHandler::block_forks();
    if (--placeholders.users == 0)
        placeholders.remove();
    errno = error;
}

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
    const auto no_fork = ForkHandler::block_forks();
    const StdioReserved stdio;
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
    const auto no_fork = ForkHandler::block_forks();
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
