#include "link/wake_socket.h"

#include <sys/un.h>

#include <charconv>
#include <cstdio>

#include "link/ip_socket.h"

namespace weft {
namespace {

// A local socket that is bound to no name gets an abstract one, of so many hexadecimal digits.
constexpr int name_digits = 5;

NativeAddress local_address(WakeSocket::Number number)
{
    sockaddr_un address{.sun_family = AF_UNIX, .sun_path = {}};
    std::snprintf(address.sun_path + 1, sizeof address.sun_path - 1, "%0*x", name_digits,
                  number - 1);
    NativeAddress native;
    native.size = offsetof(sockaddr_un, sun_path) + 1 + name_digits;
    std::memcpy(&native.storage, &address, sizeof address);
    return native;
}

} // namespace

WakeSocket::WakeSocket(Poller<WatchedSocket>& control, const std::optional<IpAddress>& ip,
                       PortRange ports)
    : ip_(ip), socket_(control, open(ports), EPOLLIN, [this] { silence(); })
{}

Fd WakeSocket::open(PortRange ports)
{
    if (ip_) {
        Port port = take_port({&*ip_, 1}, ports, PortUse::datagrams);
        number_ = port.number;
        return std::move(port.sockets.front());
    }
    Fd socket = open_socket(AF_UNIX, SOCK_DGRAM);
    sockaddr_un address{.sun_family = AF_UNIX, .sun_path = {}};
    auto* generic = reinterpret_cast<sockaddr*>(&address);
    socklen_t size = sizeof address;
    checked(bind(socket.get(), generic, sizeof address.sun_family), "name a local socket");
    checked(getsockname(socket.get(), generic, &size), "learn a socket's name");
    std::from_chars(address.sun_path + 1, address.sun_path + 1 + name_digits, number_, 16);
    ++number_;
    return socket;
}

// These two make raw system calls, which are no cancellation points.
void WakeSocket::wake(const std::optional<IpAddress>& ip, Number number) const
{
    const NativeAddress to = ip ? SocketAddress{*ip, static_cast<std::uint16_t>(number)}.native()
                                : local_address(number);
    syscall(SYS_sendto, socket_.fd(), "", 0L, MSG_NOSIGNAL, to.get(), to.size);
}

void WakeSocket::silence() const
{
    // With no buffer at all, qemu-user reads nothing, and the socket stays ready for ever.
    std::byte unused{};
    iovec room{&unused, sizeof unused};
    mmsghdr wake_up{};
    wake_up.msg_hdr.msg_iov = &room;
    wake_up.msg_hdr.msg_iovlen = 1;
    std::array<mmsghdr, 16> wake_ups;
    wake_ups.fill(wake_up);
    syscall(SYS_recvmmsg, socket_.fd(), wake_ups.data(), wake_ups.size(), 0L, 0L);
}

} // namespace weft
