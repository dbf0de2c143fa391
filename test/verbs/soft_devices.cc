#include "soft_devices.h"

#include <linux/rtnetlink.h>
#include <net/if.h>
#include <sched.h>
#include <sys/ioctl.h>
#include <sys/mount.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cstdio>

namespace weft::test {
namespace {

std::string interface_of(std::size_t device)
{
    return "net" + std::to_string(device);
}

std::string attribute_of(std::size_t device, const char* attribute)
{
    return "/sys/class/infiniband/rxe" + std::to_string(device) + "/" + attribute;
}

void set_link(std::size_t device, bool up)
{
    const Descriptor control{socket(AF_INET, SOCK_DGRAM | SOCK_CLOEXEC, 0)};
    ifreq request{};
    interface_of(device).copy(request.ifr_name, sizeof request.ifr_name - 1);
    CHECK_EQ(ioctl(control.get(), SIOCGIFFLAGS, &request), 0);
    request.ifr_flags = static_cast<short>((request.ifr_flags & ~IFF_UP) | (up ? IFF_UP : 0));
    CHECK_EQ(ioctl(control.get(), SIOCSIFFLAGS, &request), 0);
    const std::string state = attribute_of(device, "ports/1/state");
    wait_until([&] { return contents_of(state).starts_with("4: ACTIVE") == up; });
}

// Adds the device's address, 10.77.N.1, to an interface or deletes it there, unless that is done.
// ip(8) would take longer to start than a transfer lasts.
void change_address(std::uint16_t change, std::size_t device, const std::string& interface)
{
    const std::uint8_t prefix_bits = interface == "lo" ? 32 : 24;
    struct {
        nlmsghdr header;
        ifaddrmsg place;
        rtattr attribute;
        std::array<std::uint8_t, 4> address;
    } const request{{sizeof request, change, NLM_F_REQUEST | NLM_F_ACK, 0, 0},
                    {AF_INET, prefix_bits, 0, RT_SCOPE_UNIVERSE, if_nametoindex(interface.c_str())},
                    {RTA_LENGTH(4), IFA_LOCAL},
                    {10, 77, static_cast<std::uint8_t>(device), 1}};
    struct {
        nlmsghdr header;
        int error;
    } answer{};
    const Descriptor kernel{socket(AF_NETLINK, SOCK_RAW | SOCK_CLOEXEC, NETLINK_ROUTE)};
    CHECK_EQ(send(kernel.get(), &request, sizeof request, 0), sizeof request);
    CHECK_EQ(recv(kernel.get(), &answer, sizeof answer, 0), sizeof answer);
    if (answer.error != -EEXIST && answer.error != -EADDRNOTAVAIL)
        CHECK_EQ(answer.error, 0);
}

bool has_ipv4_gid(std::size_t device)
{
    for (const char* gid : {"ports/1/gids/1", "ports/1/gids/2", "ports/1/gids/3"}) {
        if (contents_of(attribute_of(device, gid)).starts_with("0000:0000:0000:0000:0000:ffff:"))
            return true;
    }
    return false;
}

} // namespace

SoftDevices::SoftDevices(const char* interfaces, const char* links)
{
    if (!in_guest())
        not_applicable("runs only on the soft-RoCE devices of test/verbs/guest.sh");
    for (std::size_t device = 0; device < count; ++device) {
        CHECK_EQ(contents_of(attribute_of(device, "parent")), interface_of(device) + "\n");
        mend(device); // A case that was killed could not.
    }
    setenv("FI_WEFT_IFACE", interfaces, 1);
    setenv("FI_WEFT_LINKS", links, 1);
}

SoftDevices::~SoftDevices()
{
    for (std::size_t device = 0; device < count; ++device)
        status_of([&] { mend(device); });
}

// If rdma_cm sends anything on a soft device whose port is down, as it does to end a connection,
// that device never makes another. Without a GID it sends nothing, so the address goes first.
void SoftDevices::cut(std::size_t device) const
{
    change_address(RTM_NEWADDR, device, "lo");
    change_address(RTM_DELADDR, device, interface_of(device));
    while (has_ipv4_gid(device))
        sched_yield();
    set_link(device, false);
}

void SoftDevices::mend(std::size_t device) const
{
    change_address(RTM_NEWADDR, device, interface_of(device));
    change_address(RTM_DELADDR, device, "lo");
    wait_until([&] { return has_ipv4_gid(device); });
    set_link(device, true);
}

std::uint64_t SoftDevices::packets(std::size_t device) const
{
    return std::stoull(contents_of(attribute_of(device, "ports/1/hw_counters/rcvd_pkts")));
}

std::string SoftDevices::run(const std::string& command) const
{
    constexpr int not_found = 127;
    FILE* output = popen(("PATH=$PATH:/usr/sbin timeout 20 " + command + " 2>&1").c_str(), "re");
    CHECK(output != nullptr);
    std::string printed = contents_of(path_of(fileno(output)));
    const int status = pclose(output);
    if (WEXITSTATUS(status) == not_found)
        skip("needs this command: " + command);
    return printed;
}

void SoftDevices::enter_private_mounts() const
{
    CHECK_EQ(unshare(CLONE_NEWNS), 0);
    CHECK_EQ(mount("none", "/sys", "none", MS_REC | MS_PRIVATE, nullptr), 0);
}

void await_receiver_not_ready()
{
    if (!in_guest())
        return;
    const std::string counter = attribute_of(0, "ports/1/hw_counters/rcvd_rnr_err");
    const std::string before = contents_of(counter);
    wait_until([&] { return contents_of(counter) != before; });
}

} // namespace weft::test
