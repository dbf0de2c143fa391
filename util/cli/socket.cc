#include "socket.h"

#include <netdb.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <sys/socket.h>
#include <unistd.h>

#include <array>
#include <memory>

namespace weft {
namespace {

constexpr int stream_type = SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC;

void switch_on(int fd, int level, int option)
{
    const int on = 1;
    check_system(setsockopt(fd, level, option, &on, sizeof on), "set a socket option");
}

// Returns the first socket that `attempt` makes from one of the host's addresses.
template <typename Attempt>
Socket try_each_address(const HostPort& address, Attempt attempt)
{
    addrinfo hints{};
    hints.ai_flags = AI_PASSIVE | AI_NUMERICSERV;
    hints.ai_socktype = SOCK_STREAM;
    addrinfo* list = nullptr;
    const int error = getaddrinfo(address.host.empty() ? nullptr : address.host.c_str(),
                                  std::to_string(address.port).c_str(), &hints, &list);
    if (error != 0)
        throw Failure("cannot resolve " + address.host + ": " + gai_strerror(error));
    const std::unique_ptr<addrinfo, void (*)(addrinfo*)> owner(list, freeaddrinfo);

    for (const addrinfo* candidate = list;; candidate = candidate->ai_next) {
        try {
            return attempt(*candidate);
        } catch (const Failure& failure) {
            if (!candidate->ai_next)
                throw failure.about(address.text());
        }
    }
}

} // namespace

HostPort HostPort::parse(std::string_view text)
{
    const std::size_t colon = text.rfind(':');
    std::string_view host = colon == std::string_view::npos ? "" : text.substr(0, colon);
    if (host.starts_with('[') && host.ends_with(']'))
        host = host.substr(1, host.size() - 2);
    try {
        const std::string_view port = text.substr(colon + 1); // npos + 1 is 0.
        return {std::string(host), static_cast<std::uint16_t>(parse_count(port, 0, UINT16_MAX))};
    } catch (const Failure&) {
        throw Failure(Status::usage, '"' + std::string(text) +
                                         "\" does not end in a port; give one as in node7:7471");
    }
}

HostPort HostPort::parse_with_host(std::string_view text)
{
    HostPort address = parse(text);
    if (address.host.empty())
        throw Failure(Status::usage,
                      '"' + std::string(text) + "\" names no host; give one as in node7:7471");
    return address;
}

std::string HostPort::text() const
{
    const bool is_ipv6 = host.find(':') != std::string::npos;
    return (is_ipv6 ? '[' + host + ']' : host) + ':' + std::to_string(port);
}

Socket::Socket(int fd) : fd_(check_system(fd, "open a socket")) {}

Socket::~Socket()
{
    if (fd_ >= 0)
        close(fd_);
}

std::pair<Socket, Socket> Socket::local_pair()
{
    std::array<int, 2> fds{};
    check_system(socketpair(AF_UNIX, stream_type, 0, fds.data()), "open a socket pair");
    return {Socket(fds[0]), Socket(fds[1])};
}

Socket Socket::listen(const HostPort& address)
{
    return try_each_address(address, [](const addrinfo& local) {
        Socket listener(socket(local.ai_family, stream_type, 0));
        switch_on(listener.fd_, SOL_SOCKET, SO_REUSEADDR);
        switch_on(listener.fd_, IPPROTO_TCP, TCP_NODELAY); // Accepted sockets inherit it.
        check_system(bind(listener.fd_, local.ai_addr, local.ai_addrlen), "listen");
        check_system(::listen(listener.fd_, SOMAXCONN), "listen");
        return listener;
    });
}

Socket Socket::connect(const HostPort& address, Deadline deadline)
{
    return try_each_address(address, [deadline](const addrinfo& remote) {
        Socket connection(socket(remote.ai_family, stream_type, 0));
        switch_on(connection.fd_, IPPROTO_TCP, TCP_NODELAY);
        int error = ::connect(connection.fd_, remote.ai_addr, remote.ai_addrlen) < 0 ? errno : 0;
        if (error == EINPROGRESS) {
            connection.await(POLLOUT, deadline);
            socklen_t length = sizeof error;
            check_system(getsockopt(connection.fd_, SOL_SOCKET, SO_ERROR, &error, &length),
                         "connect");
        }
        if (error != 0)
            throw Failure(std::string("cannot connect: ") + std::strerror(error));
        return connection;
    });
}

Socket Socket::accept(Deadline deadline) const
{
    for (;;) {
        await(POLLIN, deadline);
        const int fd = accept4(fd_, nullptr, nullptr, SOCK_NONBLOCK | SOCK_CLOEXEC);
        if (fd >= 0 || (errno != EAGAIN && errno != ECONNABORTED))
            return Socket(fd);
    }
}

void Socket::write_all(std::span<const char> bytes, Deadline deadline) const
{
    while (!bytes.empty()) {
        await(POLLOUT, deadline);
        bytes = bytes.subspan(bytes_moved(send(fd_, bytes.data(), bytes.size(), MSG_NOSIGNAL)));
    }
}

void Socket::read_all(std::span<char> bytes, Deadline deadline) const
{
    while (!bytes.empty()) {
        await(POLLIN, deadline);
        bytes = bytes.subspan(bytes_moved(recv(fd_, bytes.data(), bytes.size(), 0)));
    }
}

bool Socket::becomes_readable(Deadline deadline) const
{
    std::array watched{pollfd{fd_, POLLIN, 0}};
    return poll_until(watched, deadline);
}

void Socket::await(short event, Deadline deadline) const
{
    std::array watched{pollfd{fd_, event, 0}};
    if (!poll_until(watched, deadline))
        throw Failure("no answer in time");
}

HostPort Socket::local_address() const
{
    sockaddr_storage storage{};
    auto* address = reinterpret_cast<sockaddr*>(&storage);
    socklen_t length = sizeof storage;
    check_system(getsockname(fd_, address, &length), "read a socket's address");
    std::array<char, NI_MAXHOST> host{};
    std::array<char, NI_MAXSERV> port{};
    const int error = getnameinfo(address, length, host.data(), host.size(), port.data(),
                                  port.size(), NI_NUMERICHOST | NI_NUMERICSERV);
    if (error != 0)
        throw Failure(std::string("cannot read a socket's address: ") + gai_strerror(error));
    return {host.data(), static_cast<std::uint16_t>(std::stoi(port.data()))};
}

Duration Socket::silence() const
{
    tcp_info info{};
    socklen_t length = sizeof info;
    check_system(getsockopt(fd_, IPPROTO_TCP, TCP_INFO, &info, &length), "read a socket's state");
    return std::chrono::milliseconds(info.tcpi_last_data_recv);
}

bool poll_until(std::span<pollfd> watched, Deadline deadline)
{
    for (;;) {
        const Duration left = std::max<Duration>(deadline - Clock::now(), Duration::zero());
        const auto seconds = std::chrono::floor<std::chrono::seconds>(left);
        const timespec limit{seconds.count(), (left - seconds).count()};
        const int ready = ppoll(watched.data(), watched.size(), &limit, nullptr);
        if (ready >= 0 || errno != EINTR)
            return check_system(ready, "poll") > 0;
    }
}

std::size_t bytes_moved(ssize_t result)
{
    if (result > 0)
        return static_cast<std::size_t>(result);
    if (result == 0 || errno == EPIPE || errno == ECONNRESET)
        throw Disconnected();
    if (errno != EAGAIN && errno != EINTR)
        check_system(result, "use the connection");
    return 0;
}

} // namespace weft
