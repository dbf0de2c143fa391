// Hosts with several addresses, of which one works, or none.
#include "timeouts.h"

#include <fcntl.h>
#include <linux/if_tun.h>
#include <net/if.h>
#include <sys/ioctl.h>

namespace weft::test {
namespace {

// The last digit of an address tells the hosts apart. Docker gives every host the same one.
struct Addresses {
    const char* tunnel;
    const char* docker;
    const char* wire;
    const char* prefix;
};
constexpr Addresses ipv4{"203.0.113.", "198.51.100.1", "192.0.2.", "/24"};
constexpr Addresses ipv6{"2001:db8:1::", "2001:db8:2::1", "2001:db8:3::", "/64"};

// Decoys that have a carrier look as good as the wire, and come before it in a name.
enum class Carrier { present, absent };

// A tunnel that nothing reads, so that what enters it is lost, and Docker's bridge.
class Decoys {
public:
    Decoys(const std::string& host, const Addresses& tunnel, const Addresses& docker,
           Carrier carrier)
    {
        configure("ip tuntap add tun0 mode tun && ip link add docker0 type bridge &&"
                  " ip link add port up master docker0 type veth peer name container");
        add_address("tun0", tunnel.tunnel + host + tunnel.prefix);
        add_address("docker0", std::string{docker.docker} + docker.prefix);
        if (carrier == Carrier::present) {
            configure("ip link set container up");
            ifreq request{};
            std::strcpy(request.ifr_name, "tun0");
            request.ifr_flags = IFF_TUN | IFF_NO_PI;
            daemon_.emplace(open("/dev/net/tun", O_RDWR | O_CLOEXEC));
            CHECK_EQ(ioctl(daemon_->get(), TUNSETIFF, &request), 0);
            for (const char* interface : {"port", "docker0", "tun0"})
                await_carrier(interface);
        } else {
            configure("ip link show docker0 && ip link show tun0"); // Makes the kernel look.
        }
    }

private:
    std::optional<Descriptor> daemon_;
};

void check_the_wire_wins(const Addresses& tunnel, const Addresses& docker, const Addresses& wire,
                         Carrier carrier = Carrier::present)
{
    if (!has_ipv6_loopback() && &wire == &ipv6)
        skip("needs IPv6");
    enter_private_host();
    unsetenv("FI_WEFT_IFACE");
    unsetenv("FI_WEFT_LINKS");
    const OtherHost other;
    const Decoys ours{"1", tunnel, docker, carrier};
    std::optional<Decoys> theirs;
    other.visit([&] { theirs.emplace("2", tunnel, docker, carrier); });
    const std::string there = std::string{wire.wire} + "2";
    other.lay_wire("wire", std::string{wire.wire} + "1" + wire.prefix, there + wire.prefix);

    Process child{[&](const Channel& parent) {
        other.enter();
        Endpoint endpoint;
        parent.write(endpoint.name());
        check_received(endpoint.receive(eager_sized), eager_sized, 1);
        parent.await();
    }};
    const Name name = child.read();
    // It has the peer's port, and welcomes anyone who means it.
    const std::string port = std::to_string(port_in(name));
    Endpoint wrong_process{{.service = port.c_str()}};
    Endpoint endpoint;

    const Stopwatch timer;
    const std::string said = stderr_of([&] {
        succeeds(endpoint.send(endpoint.insert(name), eager_sized,
                               {.flags = FI_DELIVERY_COMPLETE, .seed = 1}));
    });
    CHECK_LT(timer.elapsed().count(), 2.0);
    CHECK_EQ(said, "");
    CHECK_CONTAINS(list_connections(), there);
    if (carrier == Carrier::present)
        wait_until([&] { return wrong_process.counters().total(Counter::strangers) > 0; });
    CHECK_EQ(wrong_process.counters().total(Counter::peers), 0);
    CHECK_EQ(wrong_process.counters().total(Counter::messages_received), 0);
    child.signal();
    child.join();
}

} // namespace

TEST(the_wire_wins_over_a_dead_tunnel_and_a_wrong_process_on_docker0)
{
    check_the_wire_wins(ipv4, ipv4, ipv4);
}

TEST(an_ipv6_wire_wins_over_dead_ipv4_routes)
{
    check_the_wire_wins(ipv4, ipv4, ipv6);
}

TEST(an_ipv6_wire_wins_over_a_dead_ipv6_tunnel)
{
    check_the_wire_wins(ipv6, ipv4, ipv6);
}

TEST(idle_interfaces_do_not_crowd_an_ipv6_wire_out_of_a_name)
{
    check_the_wire_wins(ipv6, ipv6, ipv6, Carrier::absent);
}

WAITING_TEST(when_no_route_works_the_error_lists_each_address_and_why)
{
    if (!has_ipv6_loopback())
        skip("needs IPv6");
    enter_tcp_host();
    unsetenv("FI_WEFT_LINKS");
    use_timeout(short_timeout);
    const OtherHost other;
    other.lay_wire();
    add_address("wire", "2001:db8::1/64");
    add_address("lo", "198.51.100.1/32");
    other.visit([] {
        for (const char* cidr :
             {"192.0.2.3/24", "203.0.113.2/24", "198.51.100.1/32", "2001:db8::2/64"})
            add_address("wire", cidr);
        refuse_tcp_packets("ip daddr 192.0.2.3");
        drop_tcp_packets();
    });
    Process child{[&](const Channel& parent) {
        other.enter();
        const Endpoint endpoint;
        parent.write(endpoint.name());
        sleep_forever();
    }};
    const Name name = child.read();
    const std::string port = std::to_string(port_in(name));
    const Endpoint wrong_process{{.service = port.c_str()}};

    Endpoint endpoint;
    std::string text;
    const std::string said = stderr_of(
        [&] { text = fails_with(FI_EHOSTUNREACH, endpoint.send(endpoint.insert(name), 8)).text; });
    for (const std::string& report : {text, said}) {
        CHECK_CONTAINS(report, "shm: ");
        CHECK_CONTAINS(report, "192.0.2.2:" + port + ": no answer");
        CHECK_CONTAINS(report, "192.0.2.3:" + port + ": Connection refused");
        CHECK_CONTAINS(report, "203.0.113.2:" + port + ": Network is unreachable");
        CHECK_CONTAINS(report, "198.51.100.1:" + port + ": another endpoint");
        CHECK_CONTAINS(report, "[2001:db8::2]:" + port + ": no answer");
    }
}

} // namespace weft::test
