#include "link/local_socket.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <sys/un.h>

#include "link/socket.h"

namespace weft {
namespace {

NativeAddress address_of(PeerKey key)
{
    const std::string path = concat("weft.", hex(key));
    sockaddr_un address{.sun_family = AF_UNIX, .sun_path = {}};
    path.copy(address.sun_path + 1, path.size());
    NativeAddress native;
    native.size = offsetof(sockaddr_un, sun_path) + 1 + path.size();
    std::memcpy(&native.storage, &address, sizeof address);
    return native;
}

// What the kernel calls every user that this user namespace has no number for.
constexpr uid_t unmapped_user = 65534;

// Empty if it cannot be read.
std::string start_of_file(const char* path)
{
    const Fd file = Fd::opened_by([&] { return open(path, O_RDONLY | O_CLOEXEC); });
    std::array<char, 64> text{};
    return read(file.get(), text.data(), text.size() - 1) > 0 ? text.data() : "";
}

bool hides_users()
{
    return start_of_file("/proc/self/uid_map").find(" 4294967295") == std::string::npos;
}

ucred credentials_at(int socket)
{
    ucred peer{};
    socklen_t size = sizeof peer;
    checked(getsockopt(socket, SOL_SOCKET, SO_PEERCRED, &peer, &size), "learn the peer's user");
    return peer;
}

} // namespace

Fd listen_locally(PeerKey key)
{
    Fd socket = open_socket(AF_UNIX);
    const NativeAddress address = address_of(key);
    checked(bind(socket.get(), address.get(), address.size), "name a local socket");
    checked(listen(socket.get(), SOMAXCONN), "listen on a local socket");
    return socket;
}

Fd connect_locally(PeerKey key)
{
    Fd socket = open_socket(AF_UNIX);
    const NativeAddress address = address_of(key);
    if (connect(socket.get(), address.get(), address.size) < 0) {
        if (errno == EAGAIN)
            return {};
        if (errno == ECONNREFUSED)
            throw Error(ECONNREFUSED, "it does not listen on this host");
        throw_errno("connect");
    }
    check_same_user(socket.get());
    return socket;
}

pid_t process_at(int socket)
{
    return credentials_at(socket).pid;
}

std::optional<std::uint64_t> local_host_id()
{
    const std::string boot = start_of_file("/proc/sys/kernel/random/boot_id");
    struct stat network {};
    if (boot.empty() || stat("/proc/thread-self/ns/net", &network) != 0)
        return std::nullopt;
    return std::hash<std::string>{}(
        concat(boot.substr(0, boot.find('\n')), " ", network.st_ino, " ", geteuid()));
}

void check_same_user(int socket)
{
    const ucred peer = credentials_at(socket);
    if (peer.uid != geteuid())
        throw Error(EACCES, "it belongs to user ", peer.uid, ", not to user ", geteuid());
    if (peer.uid == unmapped_user && hides_users())
        throw Error(EACCES, "this user namespace does not show whom it belongs to");
}

} // namespace weft
