#pragma once

#include <unistd.h>

#include <utility>

#include "base/no_cancel.h"

namespace weft {

// Owns a file descriptor.
class Fd {
public:
    Fd() = default;
    explicit Fd(int fd) : fd_(fd) {}
    Fd(Fd&& other) noexcept : fd_(std::exchange(other.fd_, -1)) {}
    Fd& operator=(Fd other) noexcept
    {
        std::swap(fd_, other.fd_);
        return *this;
    }

    ~Fd()
    {
        if (fd_ >= 0) {
            const NoCancel no_cancel;
            ::close(fd_);
        }
    }

    int get() const { return fd_; }
    explicit operator bool() const { return fd_ >= 0; }

private:
    int fd_ = -1;
};

} // namespace weft
