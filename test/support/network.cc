#include "network.h"

#include "wait.h"

#include <fcntl.h>
#include <net/if.h>
#include <netinet/in.h>
#include <sched.h>
#include <sys/ioctl.h>
#include <sys/socket.h>
#include <unistd.h>

#include <cerrno>
#include <cstdlib>
#include <cstring>

namespace weft::test {
namespace {

bool on_private_host = false;

void write_or_skip(const char* path, const std::string& text)
{
    const Descriptor file{open(path, O_WRONLY | O_CLOEXEC)};
    if (write(file.get(), text.data(), text.size()) < 0)
        skip(std::string{"cannot write "} + path + ": " + std::strerror(errno));
}

void become_root_of_a_user_namespace()
{
    const uid_t user = geteuid();
    const gid_t group = getegid();
    if (unshare(CLONE_NEWUSER) != 0)
        skip(std::string{"needs root or a user namespace: "} + std::strerror(errno));
    if (access("/proc/self/setgroups", W_OK) != 0)
        skip("needs root: user namespaces are restricted here");
    write_or_skip("/proc/self/setgroups", "deny");
    write_or_skip("/proc/self/uid_map", "0 " + std::to_string(user) + " 1");
    write_or_skip("/proc/self/gid_map", "0 " + std::to_string(group) + " 1");
}

// Gets or sets an interface's flags, and returns them.
int control_interface(std::string_view name, unsigned long command, short flags = 0)
{
    const Descriptor control{socket(AF_INET, SOCK_DGRAM | SOCK_CLOEXEC, 0)};
    ifreq request{};
    name.copy(request.ifr_name, sizeof request.ifr_name - 1);
    request.ifr_flags = flags;
    CHECK_EQ(ioctl(control.get(), command, &request), 0);
    return request.ifr_flags;
}

void configure(const std::string& command)
{
    CHECK(on_private_host); // Never the real host's network.
    if (std::system(("PATH=$PATH:/usr/sbin:/sbin; " + command).c_str()) != 0)
        skip("this does not work here: " + command);
}

} // namespace

void enter_private_host()
{
    constexpr int namespaces = CLONE_NEWNET | CLONE_NEWUTS;
    if (unshare(namespaces) != 0) {
        become_root_of_a_user_namespace();
        if (unshare(namespaces) != 0)
            skip(std::string{"needs a network namespace: "} + std::strerror(errno));
    }
    on_private_host = true;
    constexpr std::string_view name = "nowhere.invalid";
    CHECK_EQ(sethostname(name.data(), name.size()), 0);
    control_interface("lo", SIOCSIFFLAGS, IFF_UP);
}

// On input, so that the sender sees silence and not an error.
void drop_tcp_packets()
{
    configure("nft 'add table inet weft;"
              " add chain inet weft loss { type filter hook input priority 0; };"
              " add rule inet weft loss meta l4proto tcp drop'");
}

void pass_tcp_packets()
{
    configure("nft delete table inet weft");
}

void lay_wire_to(const Process& other_host)
{
    configure("ip link add wire type veth peer name wire netns " +
              std::to_string(other_host.pid()));
}

void take_wire_address(const char* cidr)
{
    configure(std::string{"ip address add "} + cidr + " dev wire && ip link set wire up");
    wait_until([] { return (control_interface("wire", SIOCGIFFLAGS) & IFF_RUNNING) != 0; });
}

ReservedPort::ReservedPort() : socket_{socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0)}
{
    sockaddr_in address{};
    address.sin_family = AF_INET;
    address.sin_addr.s_addr = htonl(INADDR_LOOPBACK);
    socklen_t length = sizeof address;
    CHECK_EQ(bind(socket_.get(), reinterpret_cast<sockaddr*>(&address), length), 0);
    CHECK_EQ(getsockname(socket_.get(), reinterpret_cast<sockaddr*>(&address), &length), 0);
    service_ = std::to_string(ntohs(address.sin_port));
}

std::string free_port()
{
    return ReservedPort{}.service();
}

bool has_ipv6_loopback()
{
    const int fd = socket(AF_INET6, SOCK_STREAM | SOCK_CLOEXEC, 0);
    if (fd < 0)
        return false;
    const Descriptor probe{fd};
    sockaddr_in6 address{};
    address.sin6_family = AF_INET6;
    address.sin6_addr = in6addr_loopback;
    return bind(fd, reinterpret_cast<sockaddr*>(&address), sizeof address) == 0;
}

} // namespace weft::test
