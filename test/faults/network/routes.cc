// Hosts with several addresses, of which one works, or none.
#include "timeouts.h"

#include "support/window.h"
#include "wire/name.h"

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

enum class Carrier { present, absent };
// Which of them a name lists first. weft itself would choose the wire.
enum class First { decoys, wire };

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
                         First first = First::decoys, Carrier carrier = Carrier::present)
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
        if (first == First::decoys)
            setenv("FI_WEFT_IFACE", "tun0,docker0,wire", 1);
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
    if (first == First::decoys)
        wait_until([&] { return wrong_process.counters().total(Counter::strangers) > 0; });
    CHECK_EQ(wrong_process.counters().total(Counter::peers), 0);
    CHECK_EQ(wrong_process.counters().total(Counter::messages_received), 0);
    child.signal();
    child.join();
}

// With a container each. Host 1 has no route to those of host 2.
void add_bridges(unsigned host, unsigned count = 11)
{
    if (has_ipv6_loopback()) // A real container would take its end of the veth pair away.
        set_network_parameter("ipv6/conf/default/addr_gen_mode", "1");
    for (unsigned i = 0; i < count; ++i) {
        const std::string bridge = "br" + std::to_string(i);
        configure(
            "B=" + bridge +
            " && ip link add $B type bridge && ip link add $B-port up master $B type veth peer"
            " name $B-guest && ip link set $B-guest up");
        add_address(bridge, "198.18." + std::to_string(100 * host + i) + ".1/24");
        await_carrier(bridge + "-port");
        await_carrier(bridge);
    }
}

struct BridgedHosts {
    BridgedHosts()
    {
        add_bridges(1);
        other.visit([] { add_bridges(2); });
    }

    // The other host has its end of the wire in a twelfth bridge, which looks like the rest.
    void lay_wire_into_bridge() const
    {
        other.lay_wire();
        other.visit([] {
            configure("ip address flush dev wire && ip link add shared type bridge &&"
                      " ip link set wire master shared");
            add_address("shared", "192.0.2.2/24");
            await_carrier("shared");
        });
    }

    OtherHost other;
};

// An endpoint there that receives until it is killed, and whose name is the first thing to read.
Process start_receiver(const OtherHost& other, const Options& options = {})
{
    return Process{[&](const Channel& parent) {
        other.enter();
        Endpoint endpoint{options};
        parent.write(endpoint.name());
        poll_forever();
    }};
}

const Op& deliver(Endpoint& endpoint, fi_addr_t peer)
{
    return endpoint.send(peer, 8, {.flags = FI_DELIVERY_COMPLETE});
}

void check_reaches(const OtherHost& other, const Options& options = {})
{
    const Process child = start_receiver(other, options);
    const Name name = child.read();
    Endpoint endpoint{options};
    const Stopwatch timer;
    CHECK_EQ(stderr_of([&] { succeeds(deliver(endpoint, endpoint.insert(name))); }), "");
    CHECK_LT(timer.elapsed().count(), 2.0);
}

std::string addresses_in_a_new_name()
{
    std::string list;
    for (const IpAddress& ip : load<weft::Name>(Endpoint{}.name().data()).host.addresses())
        list += (list.empty() ? "" : " ") + ip.text();
    return list;
}

// Connects on "wire", takes that away, and expects to go on at `spare`. Only this host can call.
void check_moves_to(const OtherHost& other, const std::string& spare)
{
    const Process child = start_receiver(other);
    const Name name = child.read();
    Endpoint endpoint;
    drop_tcp_packets("tcp flags == syn");
    const fi_addr_t peer = endpoint.insert(name);
    configure("ip link set spare down");
    succeeds(deliver(endpoint, peer));
    configure("ip link set spare up");
    if (spare.starts_with("[fe80")) // It went with the interface.
        add_address("spare", "fe80::11/64");
    await_carrier("spare");
    other.visit([] {
        await_carrier("spare");
        configure("ip address flush dev wire");
    });
    reset_connections();
    succeeds(deliver(endpoint, peer));
    CHECK_CONTAINS(list_connections(), spare);
    CHECK_EQ(endpoint.counters().total(Counter::reconnects), 1);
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
    check_the_wire_wins(ipv6, ipv4, ipv6, First::wire);
}

TEST(idle_interfaces_do_not_crowd_an_ipv6_wire_out_of_a_name)
{
    check_the_wire_wins(ipv6, ipv6, ipv6, First::wire, Carrier::absent);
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
    add_address("lo", "198.51.100.1/32");
    other.visit([] {
        for (const char* cidr : {"192.0.2.3/24", "198.51.100.1/32", "2001:db8::2/64"})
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
        CHECK_CONTAINS(report, "198.51.100.1:" + port + ": another endpoint");
        CHECK_CONTAINS(report, "[2001:db8::2]:" + port + ": Network is unreachable");
        CHECK_EQ(report.find("no room"), report.npos);
    }
}

TEST(a_wire_that_comes_after_eleven_bridges_connects_without_a_default_route)
{
    enter_tcp_host();
    const BridgedHosts hosts;
    hosts.other.lay_wire();
    check_reaches(hosts.other);
}

TEST(a_twelfth_bridge_connects_if_it_carries_the_default_route)
{
    enter_tcp_host();
    const BridgedHosts hosts;
    hosts.lay_wire_into_bridge();
    hosts.other.visit([] { configure("ip route add default via 192.0.2.1"); });
    check_reaches(hosts.other);
}

TEST(a_name_without_room_for_the_shared_network_says_so_and_names_the_setting)
{
    enter_tcp_host();
    const BridgedHosts hosts;
    hosts.lay_wire_into_bridge();
    {
        const Process child = start_receiver(hosts.other);
        const Name name = child.read();
        Endpoint endpoint;
        std::string text;
        const std::string said = stderr_of([&] {
            text = fails_with(FI_EHOSTUNREACH, deliver(endpoint, endpoint.insert(name))).text;
        });
        for (const std::string& report : {text, said}) {
            CHECK_CONTAINS(report, "its name has no room");
            CHECK_CONTAINS(report, "FI_WEFT_IFACE");
        }
    }
    const Setting advised{"FI_WEFT_IFACE", "192.0.2.0/24"};
    check_reaches(hosts.other);
}

TEST(a_full_name_is_not_blamed_for_a_wrong_key)
{
    enter_tcp_host();
    const OtherHost other;
    other.visit([] { add_bridges(2, 7); });
    other.lay_wire();
    const Process child = start_receiver(other);
    const Name name = child.read();
    CHECK(!load<weft::Name>(name.data()).host.is_complete());
    const Setting key{"FI_WEFT_KEY", "only here"};
    Endpoint endpoint;
    const std::string said =
        stderr_of([&] { fails_with(FI_EHOSTUNREACH, deliver(endpoint, endpoint.insert(name))); });
    CHECK_CONTAINS(said, "FI_WEFT_KEY");
    CHECK_EQ(said.find("no room"), said.npos);
}

TEST(a_name_lists_the_default_route_first_and_bridges_last)
{
    enter_tcp_host();
    add_bridges(1, 1);
    add_dead_end("first", "192.0.2.1/24");
    add_dead_end("second", "203.0.113.1/24");
    CHECK_EQ(addresses_in_a_new_name(), "192.0.2.1 203.0.113.1 198.18.100.1");
    configure(
        "ip route add default dev first metric 9 && ip route add default dev second metric 5");
    CHECK_EQ(addresses_in_a_new_name(), "203.0.113.1 192.0.2.1 198.18.100.1");
}

TEST(a_bridge_with_a_physical_port_counts_as_physical)
{
    enter_tcp_host();
    add_bridges(1, 2);
    add_dead_end("card", "192.0.2.1/24");
    configure("ip link add uplink link card-end up master br1 type macvlan");
    CHECK_EQ(addresses_in_a_new_name(), "198.18.101.1 192.0.2.1 198.18.100.1");
}

TEST(a_reconnect_uses_an_address_that_only_the_handshake_carried)
{
    enter_tcp_host();
    const OtherHost other;
    other.lay_wire();
    other.visit([] {
        for (unsigned i = 0; i < 12; ++i)
            add_dead_end("dead" + std::to_string(i), "198.18." + std::to_string(i) + ".1/24");
    });
    other.lay_wire("spare", "203.0.113.1/24", "203.0.113.2/24");
    other.visit([] { CHECK_EQ(addresses_in_a_new_name().find("203.0.113.2"), std::string::npos); });
    check_moves_to(other, "203.0.113.2");
}

TEST(a_link_local_address_is_advertised_only_for_want_of_a_better_one)
{
    enter_tcp_host();
    if (!has_ipv6_loopback())
        skip("needs IPv6");
    set_network_parameter("ipv6/conf/default/addr_gen_mode", "1"); // none of the kernel's
    add_dead_end("lone", "fe80::7/64");
    add_bridges(1, 1);
    add_address("br0-port", "fe80::8/64");
    add_address("br0", "fe80::9/64");
    CHECK_EQ(addresses_in_a_new_name(), "fe80::7 198.18.100.1");
    add_dead_end("card", "192.0.2.1/24");
    CHECK_EQ(addresses_in_a_new_name(), "192.0.2.1 198.18.100.1");
    const Setting chosen{"FI_WEFT_IFACE", "lone"};
    CHECK_EQ(addresses_in_a_new_name(), "fe80::7");
}

TEST(hosts_with_only_link_local_addresses_connect)
{
    enter_tcp_host();
    const OtherHost other;
    lay_link_local_wire(other);
    check_reaches(other);
    const Setting chosen{"FI_WEFT_IFACE", "wire"};
    check_reaches(other);
    check_reaches(other, {.addr_format = FI_SOCKADDR_IN6});
    check_reaches(other, {.service = "20000"});
}

TEST(either_side_reconnects_to_a_link_local_address)
{
    enter_tcp_host();
    const OtherHost other;
    lay_link_local_wire(other);
    const Process child = start_receiver(other);
    const Name name = child.read();
    Endpoint endpoint;
    const fi_addr_t peer = endpoint.insert(name);
    succeeds(deliver(endpoint, peer));
    const auto check_calls_again = [&](std::uint64_t count) {
        reset_connections();
        succeeds(deliver(endpoint, peer));
        CHECK_EQ(endpoint.counters().total(Counter::reconnects), count);
    };
    other.visit([] { drop_tcp_packets("tcp flags == syn"); });
    check_calls_again(1);
    other.visit(pass_tcp_packets);
    drop_tcp_packets("tcp flags == syn");
    check_calls_again(2);
}

TEST(a_reconnect_finds_the_interface_of_another_link_local_address)
{
    enter_tcp_host();
    const OtherHost other;
    lay_link_local_wire(other);
    other.lay_wire("spare", "fe80::11/64", "fe80::12/64");
    check_moves_to(other, "[fe80::12]");
}

TEST(a_wake_up_reaches_a_link_local_address)
{
    enter_tcp_host();
    const OtherHost other;
    lay_link_local_wire(other);
    Process target{[&](const Channel& parent) {
        other.enter();
        Endpoint endpoint{{.caps = one_sided_caps}};
        const Window window{endpoint, A, 8};
        connect(endpoint, parent);
        announce(window.at(), parent);
        poll_forever();
    }};
    Endpoint endpoint{{.caps = one_sided_caps}};
    const Place cell = learn_window(connect(endpoint, target), target);
    target.stop();
    const Op& sum = fetch_add(endpoint, cell);
    wait_until([&] {
        std::string queued;
        other.visit([&] { queued = configure("ss -Huan src [fe80::2] | awk '$2 > 0'"); });
        return !queued.empty();
    });
    target.resume();
    succeeds(sum);
}

WAITING_TEST(link_local_addresses_that_the_kernel_is_still_checking_connect)
{
    if (!has_ipv6_loopback())
        skip("needs IPv6");
    enter_tcp_host();
    const OtherHost other;
    other.lay_wire();
    const auto keep_link_local = [] {
        configure("ip -4 address flush dev wire");
        wait_until([] { return !configure("ip -6 address show dev wire").empty(); });
    };
    keep_link_local();
    other.visit(keep_link_local);
    const Process child = start_receiver(other);
    const Name name = child.read();
    Endpoint endpoint;
    succeeds(deliver(endpoint, endpoint.insert(name)));
}

TEST(a_host_without_a_link_local_address_says_why_it_cannot_reach_one)
{
    enter_tcp_host();
    const OtherHost other;
    lay_link_local_wire(other);
    configure("ip address flush dev wire && ip address flush dev nowhere");
    const Process child = start_receiver(other);
    const Name name = child.read();
    Endpoint endpoint;
    const std::string said =
        stderr_of([&] { fails_with(FI_EHOSTUNREACH, deliver(endpoint, endpoint.insert(name))); });
    CHECK_CONTAINS(said, "[fe80::2]:" + std::to_string(port_in(name)) + ": no interface");
}

} // namespace weft::test
