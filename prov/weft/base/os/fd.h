#pragma once

#include <unistd.h>

#include <memory>
#include <string_view>

#include "base/os/fork_handler.h"

namespace weft {

// While one lives, nothing that is opened gets descriptor 0, 1 or 2. A daemon may have closed them,
// and would then print into weft's sockets and memory, or put a file of its own in their place.
class StdioReserved : NonMovable {
public:
    StdioReserved();
    ~StdioReserved();
};

// Owns a file descriptor. A forked child's copy is closed, since a socket that lived on there would
// hide this process's death.
class Fd {
public:
    Fd() = default;
    // The caller must have blocked forks, and reserved stdio, since before it got `fd`.
    explicit Fd(int fd);

    // Takes what `open` returns, with no fork in between. Empty, with errno set, if that fails.
    static Fd opened_by(const std::function<int()>& open);
    // The same, but throws an Error that names the attempt.
    static Fd opened_to(std::string_view attempt, const std::function<int()>& open);

    static Fd copy_of(int fd);

    int get() const { return owner_ ? owner_->fd : -1; }
    explicit operator bool() const { return get() >= 0; }

private:
    struct Owner {
        ~Owner();
        void close();

        int fd = -1;
        ForkHandler in_children{[this] { close(); }};
    };

    std::unique_ptr<Owner> owner_;
};

} // namespace weft
