#include "link/socket.h"

#include <poll.h>

#include "base/os/no_cancel.h"

namespace weft {
namespace {

constexpr int socket_flags = SOCK_NONBLOCK | SOCK_CLOEXEC;
constexpr std::size_t most_files = 2;

// One run of bytes, with room for descriptors.
struct Letter : msghdr {
    Letter(const void* data, std::size_t size) : msghdr{}, bytes{const_cast<void*>(data), size}
    {
        msg_iov = &bytes;
        msg_iovlen = 1;
        msg_control = control.data();
        msg_controllen = control.size();
    }

    iovec bytes;
    alignas(cmsghdr) std::array<char, CMSG_SPACE(most_files * sizeof(int))> control{};
};

} // namespace

Fd open_socket(int family, int type)
{
    return Fd::opened_to("open a socket", [&] { return socket(family, type | socket_flags, 0); });
}

void set_option(int socket, int level, int name, int value)
{
    checked(setsockopt(socket, level, name, &value, sizeof value), "set a socket option");
}

Fd accept_socket(int listener)
{
    return Fd::opened_by([&] { return accept4(listener, nullptr, nullptr, socket_flags); });
}

bool has_hung_up(int socket)
{
    const NoCancel no_cancel;
    pollfd watched{socket, POLLRDHUP, 0};
    return poll(&watched, 1, 0) > 0;
}

void send_with_files(int socket, Bytes bytes, std::span<const int> files)
{
    Letter letter{bytes.data(), bytes.size()};
    if (files.empty()) {
        letter.msg_controllen = 0;
    } else {
        cmsghdr* rights = CMSG_FIRSTHDR(&letter);
        rights->cmsg_len = CMSG_LEN(files.size_bytes());
        rights->cmsg_level = SOL_SOCKET;
        rights->cmsg_type = SCM_RIGHTS;
        std::memcpy(CMSG_DATA(rights), files.data(), files.size_bytes());
    }
    const auto sent = checked(sendmsg(socket, &letter, MSG_NOSIGNAL), "send the handshake");
    if (static_cast<std::size_t>(sent) != bytes.size())
        throw Error(ENOBUFS, "the handshake does not fit the socket's buffer");
}

std::size_t receive_with_files(int socket, MutableBytes into, std::vector<Fd>& files)
{
    files.reserve(files.size() + most_files);
    Letter letter{into.data(), into.size()};
    const auto no_fork = ForkHandler::block_forks();
    const StdioReserved stdio;
    const ssize_t size = recvmsg(socket, &letter, MSG_CMSG_CLOEXEC);
    if (size < 0 && errno == EAGAIN)
        return 0;
    if (checked(size, "read the handshake") == 0)
        throw Error(ECONNRESET, "it hung up during the handshake");

    const cmsghdr* rights = CMSG_FIRSTHDR(&letter);
    if (rights && rights->cmsg_level == SOL_SOCKET && rights->cmsg_type == SCM_RIGHTS) {
        for (std::size_t at = 0; CMSG_LEN(at) < rights->cmsg_len; at += sizeof(int))
            files.emplace_back(load<int>(CMSG_DATA(rights) + at));
    }
    if (files.size() > most_files || (letter.msg_flags & MSG_CTRUNC))
        throw Error(EMFILE, "cannot take the descriptors that it sent; check ulimit -n");
    return static_cast<std::size_t>(size);
}

} // namespace weft
