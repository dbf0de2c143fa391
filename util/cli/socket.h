// Non-blocking stream sockets, on which every wait has a deadline.
#pragma once

#include "failure.h"
#include "units.h"

#include <poll.h>
#include <sys/types.h>

#include <cstddef>
#include <span>
#include <string>
#include <utility>

namespace weft {

using Deadline = Clock::time_point;
inline constexpr Deadline never = Deadline::max();

struct Disconnected : Failure {
    Disconnected() : Failure("the connection was closed") {}
};

struct HostPort {
    // Reads "HOST:PORT", "[IPV6]:PORT" or, with no host, "PORT".
    static HostPort parse(std::string_view text);
    static HostPort parse_with_host(std::string_view text);
    [[nodiscard]] std::string text() const;

    std::string host;
    std::uint16_t port = 0;
};

class Socket {
public:
    static std::pair<Socket, Socket> local_pair();
    static Socket listen(const HostPort& address); // With no host, on every interface.
    static Socket connect(const HostPort& address, Deadline deadline);

    Socket(Socket&& other) noexcept : fd_(std::exchange(other.fd_, -1)) {}
    ~Socket();

    [[nodiscard]] Socket accept(Deadline deadline) const;
    void write_all(std::span<const char> bytes, Deadline deadline) const;
    void read_all(std::span<char> bytes, Deadline deadline) const;
    [[nodiscard]] bool becomes_readable(Deadline deadline) const;

    [[nodiscard]] int fd() const { return fd_; }
    [[nodiscard]] HostPort local_address() const;

    // How long ago data last arrived over TCP, whichever process read it.
    [[nodiscard]] Duration silence() const;

private:
    explicit Socket(int fd);
    void await(short event, Deadline deadline) const;

    int fd_;
};

// Returns false if none of the events came by the deadline.
bool poll_until(std::span<pollfd> watched, Deadline deadline);

// Reads the result of a send or recv: 0 means try again. Throws if the connection has ended.
std::size_t bytes_moved(ssize_t result);

} // namespace weft
