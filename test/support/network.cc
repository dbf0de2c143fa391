#include "network.h"

#include "wire/name.h"

#include <arpa/inet.h>
#include <fcntl.h>
#include <net/if.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <sched.h>
#include <sys/ioctl.h>
#include <sys/socket.h>
#include <unistd.h>

#include <cerrno>
#include <cstdio>
#include <cstring>
#include <random>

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

int open_this_network()
{
    return open("/proc/thread-self/ns/net", O_RDONLY | O_CLOEXEC);
}

int open_new_network(const Descriptor& home)
{
    enter_private_host();
    const int network = open_this_network();
    CHECK_EQ(setns(home.get(), CLONE_NEWNET), 0);
    return network;
}

int open_private_home()
{
    CHECK(on_private_host);
    return open_this_network();
}

// On input, so that the sender sees what the network would show it, and not a local error.
void filter_tcp_packets(const std::string& rule)
{
    configure("nft 'add table inet weft;"
              " add chain inet weft loss { type filter hook input priority 0; };"
              " add rule inet weft loss meta l4proto tcp " +
              rule + "'");
}

// Where the kernel cannot abort sockets, ss passes over them in silence.
void skip_unless_sockets_can_be_aborted()
{
    const BareListener probe;
    if (configure(std::string{"ss -HtK state listening src 127.0.0.1:"} + probe.service()).empty())
        skip("needs a kernel with CONFIG_INET_DIAG_DESTROY");
}

sockaddr_in on_loopback(std::uint16_t port)
{
    return {AF_INET, htons(port), {htonl(INADDR_LOOPBACK)}, {}};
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

void enter_private_host_with_link()
{
    if (current_link().kind != LinkKind::verbs)
        enter_private_host();
    else if (!in_guest())
        not_applicable(
            "real adapters cannot move to a private host; test/verbs/guest.sh runs this");
}

std::string configure(const std::string& command)
{
    CHECK(on_private_host); // Never the real host's network.
    FILE* output = popen(("PATH=$PATH:/usr/sbin:/sbin; " + command).c_str(), "re");
    CHECK(output != nullptr);
    std::string printed;
    for (int letter = 0; (letter = std::fgetc(output)) != EOF;)
        printed += static_cast<char>(letter);
    if (pclose(output) != 0)
        skip("this does not work here: " + command);
    return printed;
}

void set_network_parameter(const std::string& path_in_proc_sys_net, const std::string& value)
{
    configure("echo " + value + " >/proc/sys/net/" + path_in_proc_sys_net);
}

void drop_tcp_packets(const std::string& selector)
{
    filter_tcp_packets(selector + " drop");
}

void refuse_tcp_packets(const std::string& selector)
{
    filter_tcp_packets(selector + " reject with tcp reset");
}

void pass_tcp_packets()
{
    configure("nft delete table inet weft");
}

std::string list_connections(const std::string& selector)
{
    return configure("ss -Htno state established " + selector);
}

bool try_reset_connections(const std::string& selector)
{
    [[maybe_unused]] static const bool probed = (skip_unless_sockets_can_be_aborted(), true);
    return !configure("ss -HtnK state connected exclude time-wait " + selector).empty();
}

void reset_connections(const std::string& selector, Where where)
{
    wait_until([&] { return try_reset_connections(selector); }, where);
}

OtherHost::OtherHost() : home_{open_private_home()}, network_{open_new_network(home_)} {}

void OtherHost::enter() const
{
    CHECK_EQ(setns(network_.get(), CLONE_NEWNET), 0);
}

void OtherHost::visit(const std::function<void()>& body) const
{
    enter();
    body();
    CHECK_EQ(setns(home_.get(), CLONE_NEWNET), 0);
}

void OtherHost::lay_wire(const std::string& name, const std::string& here,
                         const std::string& there) const
{
    configure("ip link add " + name + " type veth peer name " + name + " netns /proc/" +
              std::to_string(getpid()) + "/fd/" + std::to_string(network_.get()));
    add_address(name, here);
    visit([&] {
        add_address(name, there);
        await_carrier(name);
    });
    await_carrier(name);
}

void add_address(const std::string& interface, const std::string& cidr)
{
    const bool is_ipv6 = cidr.find(':') != std::string::npos;
    configure("ip address add " + cidr + " dev " + interface + (is_ipv6 ? " nodad" : "") +
              " && ip link set " + interface + " up");
}

void await_carrier(const std::string& interface)
{
    configure("ip link show " + interface); // Unasked, the kernel takes a second to look.
    wait_until([&] { return (control_interface(interface, SIOCGIFFLAGS) & IFF_RUNNING) != 0; });
}

void add_dead_end(const std::string& interface, const std::string& cidr)
{
    configure("ip link add " + interface + "-end up type veth peer name " + interface);
    add_address(interface, cidr);
    await_carrier(interface);
}

void lay_link_local_wire(const OtherHost& other)
{
    if (!has_ipv6_loopback())
        skip("needs IPv6");
    const auto prepare = [](const char* dead_end) {
        set_network_parameter("ipv6/conf/default/addr_gen_mode", "1"); // none of the kernel's
        add_dead_end("nowhere", dead_end);
    };
    prepare("fe80::d1/64");
    // So that the wire's index differs between the hosts.
    configure("ip link add unused type bridge");
    other.visit([&] { prepare("fe80::d2/64"); });
    other.lay_wire("wire", "fe80::1/64", "fe80::2/64");
}

Role opposite(Role role)
{
    return role == Role::client ? Role::server : Role::client;
}

fi_addr_t connect_as(Role role, Endpoint& endpoint, const Channel& other)
{
    constexpr Envelope greeting{.tag = 0x68'656c'6c6f, .seed = 1};
    const fi_addr_t peer = meet(endpoint, other);
    const Op& receive = endpoint.receive(8, greeting);
    if (role == Role::server)
        finishes(receive);
    check_delivered(endpoint.send(peer, 8, greeting), receive);
    other.signal();
    other.await();
    return peer;
}

void for_each_role(const std::function<void(Role role)>& body)
{
    for (const Role role : {Role::client, Role::server}) {
        const Note note{"role", role == Role::client ? "client" : "server"};
        body(role);
    }
}

std::uint16_t port_in(const Name& name)
{
    CHECK_EQ(name.size(), sizeof(weft::Name));
    return load<weft::Name>(name.data()).port;
}

Name with_port(const Name& name, std::uint16_t port)
{
    Name changed = name;
    std::memcpy(&changed.at(offsetof(weft::Name, port)), &port, sizeof port);
    return changed;
}

ReservedPort::ReservedPort() : socket_{socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0)}
{
    sockaddr_in address = on_loopback(0);
    socklen_t length = sizeof address;
    CHECK_EQ(bind(socket_.get(), reinterpret_cast<sockaddr*>(&address), length), 0);
    CHECK_EQ(getsockname(socket_.get(), reinterpret_cast<sockaddr*>(&address), &length), 0);
    service_ = std::to_string(ntohs(address.sin_port));
}

BareListener::BareListener()
{
    CHECK_EQ(listen(socket_.get(), SOMAXCONN), 0);
}

bool BareListener::has_caller() const
{
    pollfd door{socket_.get(), POLLIN, 0};
    return ::poll(&door, 1, 0) == 1;
}

int BareListener::accept() const
{
    wait_until([&] { return has_caller(); });
    return accept4(socket_.get(), nullptr, nullptr, SOCK_CLOEXEC);
}

BareSocket::BareSocket(std::uint16_t port, const char* host)
    : socket_{socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0)}
{
    // A refusal shows later, as a hang-up.
    sockaddr_in address = on_loopback(port);
    CHECK_EQ(inet_pton(AF_INET, host, &address.sin_addr), 1);
    if (::connect(socket_.get(), reinterpret_cast<const sockaddr*>(&address), sizeof address) != 0)
        CHECK(errno == ECONNREFUSED || errno == ECONNRESET);
}

void BareSocket::send(ByteView bytes) const
{
    const int at_once = 1;
    CHECK_EQ(setsockopt(socket_.get(), IPPROTO_TCP, TCP_NODELAY, &at_once, sizeof at_once), 0);
    if (::send(socket_.get(), bytes.data(), bytes.size(), MSG_NOSIGNAL) < 0)
        CHECK(errno == EPIPE || errno == ECONNRESET);
}

std::optional<Bytes> BareSocket::take(std::size_t at_most) const
{
    Bytes bytes(at_most);
    const ssize_t size = recv(socket_.get(), bytes.data(), at_most, MSG_DONTWAIT);
    if (size == 0 || (size < 0 && errno != EAGAIN))
        return std::nullopt;
    bytes.resize(std::max<ssize_t>(size, 0));
    return bytes;
}

Bytes BareSocket::receive(std::size_t size, Where where) const
{
    Bytes bytes;
    wait_until(
        [&] {
            const std::optional<Bytes> more = take(size - bytes.size());
            if (!more)
                fail("it hung up after " + std::to_string(bytes.size()) + " bytes", where);
            bytes.insert(bytes.end(), more->begin(), more->end());
            return bytes.size() == size;
        },
        where);
    return bytes;
}

Bytes BareSocket::await_hangup(Where where) const
{
    Bytes bytes;
    wait_until(
        [&] {
            const std::optional<Bytes> more = take();
            if (more)
                bytes.insert(bytes.end(), more->begin(), more->end());
            return !more;
        },
        where);
    return bytes;
}

void BareSocket::stop_sending() const
{
    shutdown(socket_.get(), SHUT_WR);
}

void BareSocket::reset_when_closed() const
{
    const linger not_at_all{1, 0};
    CHECK_EQ(setsockopt(socket_.get(), SOL_SOCKET, SO_LINGER, &not_at_all, sizeof not_at_all), 0);
}

std::string free_port()
{
    std::random_device random;
    for (;;) {
        const auto port = std::uniform_int_distribution<std::uint16_t>{10'000, 29'000}(random);
        const Descriptor probe{socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0)};
        const sockaddr_in address = on_loopback(port);
        if (bind(probe.get(), reinterpret_cast<const sockaddr*>(&address), sizeof address) == 0)
            return std::to_string(port);
        CHECK_EQ(errno, EADDRINUSE);
    }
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
