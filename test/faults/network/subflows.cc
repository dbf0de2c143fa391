// Streams that spread over several sockets and wires. The wires are slow, so that the network and
// not the processor sets the pace. The cases wait for what should happen, and time nothing.
#include "base/text.h"
#include "traffic.h"

#include <sys/resource.h>
#include <unistd.h>

#include <algorithm>
#include <csignal>

namespace weft::test {
namespace {

constexpr int long_patience = 30;

void limit_wire(const std::string& name)
{
    configure("tc qdisc add dev " + name + " root tbf rate 100mbit burst 64k latency 20ms");
}

// Each of so many classes is limited, and a connection's ports choose its class.
void limit_each_flow(const std::string& name)
{
    constexpr int classes = 64;
    std::string commands = "qdisc add dev " + name + " root handle 1: htb\n";
    std::string choices;
    for (int i = 0; i < classes; ++i) {
        const std::string id = "1:" + std::to_string(100 + i);
        commands += concat("class add dev ", name, " classid ", id,
                           " htb rate 40mbit burst 64k quantum 65536\n");
        choices += concat(i, " : ", id, ", ");
    }
    configure("echo -n '" + commands + "' | tc -batch -");
    configure("nft 'add table inet caps; add chain inet caps out { type filter hook postrouting "
              "priority 0; }; add rule inet caps out meta priority set symhash mod " +
              std::to_string(classes) + " map { " + choices + "}'");
}

struct TwoWires {
    static constexpr std::array names{"wire", "spare"};
    static constexpr std::array far_ends{"192.0.2.2", "198.51.100.2"};

    TwoWires()
    {
        other.lay_wire();
        other.lay_wire("spare", "198.51.100.1/24", "198.51.100.2/24");
        on_both([] { std::ranges::for_each(names, limit_wire); });
    }

    void on_both(const std::function<void()>& body) const
    {
        body();
        other.visit(body);
    }
    void silence(std::size_t wire) const
    {
        on_both([&] { drop_tcp_packets(concat("iifname ", names[wire])); });
    }
    // By the one connection that there is.
    static std::size_t in_use()
    {
        return list_connections().find(far_ends[1]) != std::string::npos ? 1 : 0;
    }

    OtherHost other;
};

struct CappedWire {
    CappedWire()
    {
        other.lay_wire();
        limit_each_flow("wire");
    }

    OtherHost other;
};

std::size_t socket_count()
{
    return std::ranges::count(list_connections(), '\n');
}

// Of those that weft_stat would show.
unsigned subflows_toward(const Endpoint& endpoint, std::string_view address)
{
    const page::Page& page = endpoint.counters().page();
    unsigned count = 0;
    for (const page::Path& path : std::span{page.paths}.first(page.header.path_count))
        count += path.to.view() == address && path.bytes_per_second > 0 ? path.subflow_count : 0;
    return count;
}

std::size_t window_for(std::size_t size)
{
    return std::clamp<std::size_t>(2 * MiB / size, 4, 256);
}

// Checks each message up to an empty one.
void drain(const Channel& other, const OtherHost& host, Role role, std::size_t size)
{
    host.enter();
    unsetenv("FI_WEFT_IFACE");
    std::deque<Op> receives;
    Endpoint endpoint;
    connect_as(role, endpoint, other);
    for (std::uint64_t seed = 1;; ++seed) {
        while (receives.size() < window_for(size))
            endpoint.start_receive(receives.emplace_back(blank(size), 0));
        const Op& receive = receives.front();
        wait_until([&] { return receive.done(); }, {}, long_patience);
        if (succeeds(receive).len == 0)
            return;
        check_received(receive, size, seed);
        receives.pop_front();
    }
}

// Sends messages of one size to drain().
class Source {
    std::deque<Op> sends_; // They outlive the endpoint.

public:
    Source(Role role, const Channel& other, std::size_t size)
        : peer_{connect_as(role, endpoint, other)}, size_{size}
    {}

    void run_until(const std::function<bool()>& is_done, Where where = {})
    {
        wait_until(
            [&] {
                for (; !sends_.empty() && sends_.front().done(); sends_.pop_front())
                    succeeds(sends_.front());
                while (sends_.size() < window_for(size_)) {
                    ++count_;
                    endpoint.start_send(sends_.emplace_back(pattern(size_, count_), count_), peer_);
                }
                return is_done();
            },
            where, long_patience);
    }
    void run_until_striped(std::string_view address, unsigned subflows, Where where = {})
    {
        run_until([&] { return subflows_toward(endpoint, address) >= subflows; }, where);
    }
    // Until it has sent so many more bytes.
    void run_for(std::size_t size, Where where = {})
    {
        const std::uint64_t last = count_ + size / size_;
        run_until([&] { return count_ >= last; }, where);
    }
    void pause()
    {
        for (; !sends_.empty(); sends_.pop_front())
            succeeds(sends_.front());
    }
    void send_last()
    {
        pause();
        succeeds(endpoint.send(peer_, 0));
    }

    std::uint64_t count(Counter which) const { return endpoint.counters().total(which); }

    Endpoint endpoint;

private:
    fi_addr_t peer_;
    std::size_t size_;
    std::uint64_t count_ = 0;
};

// From this process to a child on the other host.
struct Stream : Child, Source {
    Stream(Role role, const OtherHost& host, std::size_t size)
        : Child{[&](const Channel& parent) { drain(parent, host, opposite(role), size); }},
          Source{role, *this, size}
    {}

    void end()
    {
        send_last();
        join();
    }
};

} // namespace

TEST(capped_flows_get_subflows_that_close_when_idle_and_open_again)
{
    enter_tcp_host();
    const CappedWire wire;
    for (const auto& [role, size] : {std::pair{Role::client, MiB}, {Role::server, 4 * KiB}}) {
        const Note note{"size", size};
        Stream stream{role, wire.other, size};
        stream.run_until_striped("192.0.2.2", 4);
        stream.pause();
        wait_until([&] {
            poll_for(0.1);
            return socket_count() == 1 && subflows_toward(stream.endpoint, "192.0.2.2") == 0;
        });
        stream.run_until_striped("192.0.2.2", 2);
        CHECK_EQ(stream.count(Counter::reconnects), 0);
        stream.end();
    }
}

TEST(a_wire_that_goes_down_in_mid_stream_loses_nothing_and_is_used_again)
{
    enter_tcp_host();
    use_timeout(600); // so that no keepalive comes to the rescue
    const TwoWires wires;
    Stream stream{Role::client, wires.other, 100'003};
    // The primary is on one of them, and then on the other.
    for (const std::size_t lost : {0, 1}) {
        const Note note{"wire", TwoWires::names[lost]};
        for (const char* address : TwoWires::far_ends)
            stream.run_until_striped(address, 1);
        configure(std::string{"ip link set down "} + TwoWires::names[lost]);
        stream.run_for(8 * MiB);
        configure(std::string{"ip link set up "} + TwoWires::names[lost]);
        CHECK_GT(stream.count(Counter::reconnects), lost);
    }
    stream.run_until_striped(TwoWires::far_ends[1], 1);
    stream.end();
}

TEST(a_lone_message_leaves_a_wire_that_has_fallen_silent)
{
    enter_tcp_host();
    use_timeout(600);
    const TwoWires wires;
    Stream stream{Role::server, wires.other, 8};
    wires.silence(TwoWires::in_use());
    stream.end();
    CHECK_EQ(stream.count(Counter::reconnects), 1);
}

TEST(closing_does_not_wait_for_a_wire_that_has_fallen_silent)
{
    enter_tcp_host();
    use_timeout(600);
    const TwoWires wires;
    Stream stream{Role::client, wires.other, 8};
    wires.silence(TwoWires::in_use());
    stream.send_last();
    stream.endpoint.close();
    stream.join();
}

TEST(a_subflow_that_stalls_is_given_up_though_the_peer_takes_no_new_connection)
{
    enter_tcp_host();
    use_timeout(600);
    const TwoWires wires;
    Stream stream{Role::client, wires.other, 100'003};
    const std::size_t other = 1 - TwoWires::in_use();
    stream.run_until_striped(TwoWires::far_ends[other], 1);
    // The peer's kernel turns each probe away, and the peer has to connect back.
    wires.other.visit([&] {
        drop_tcp_packets(concat("iifname ", TwoWires::names[other]));
        refuse_tcp_packets("tcp flags == syn");
    });
    stream.run_for(4 * MiB);
    stream.end();
}

TEST(subflows_leave_the_last_descriptors_to_the_application)
{
    enter_tcp_host();
    const CappedWire wire;
    Stream stream{Role::client, wire.other, MiB};
    rlimit limit{};
    CHECK_EQ(getrlimit(RLIMIT_NOFILE, &limit), 0);
    limit.rlim_cur = 256;
    CHECK_EQ(setrlimit(RLIMIT_NOFILE, &limit), 0);
    std::deque<Descriptor> hoard;
    while (hoard.empty() || hoard.back().get() < 240)
        hoard.emplace_back(dup(STDERR_FILENO));
    stream.run_for(8 * MiB);
    CHECK_EQ(stream.count(Counter::subflows), 0);
    hoard.clear();
    stream.run_until_striped("192.0.2.2", 2);
    stream.end();
}

TEST(a_wire_that_drops_large_packets_does_not_keep_stalling_the_stream)
{
    enter_tcp_host();
    const TwoWires wires;
    Stream stream{Role::client, wires.other, 100'003};
    const std::size_t other = 1 - TwoWires::in_use();
    wires.other.visit([&] {
        drop_tcp_packets(concat("iifname ", TwoWires::names[other], " meta length > 1000"));
    });
    stream.run_until([&] { return stream.count(Counter::reconnects) > 0; });
    stream.run_for(16 * MiB);
    stream.end();
}

TEST(subflows_keep_off_an_interface_that_only_the_sender_rules_out)
{
    enter_tcp_host();
    const TwoWires wires;
    const Setting only{"FI_WEFT_IFACE", "wire"};
    Stream stream{Role::server, wires.other, MiB};
    stream.run_until([&] {
        CHECK_EQ(subflows_toward(stream.endpoint, TwoWires::far_ends[1]), 0);
        return stream.count(Counter::subflows) >= 2; // Both are trials on the first wire.
    });
    stream.end();
}

TEST(what_was_sent_on_subflows_arrives_after_its_sender_has_been_killed)
{
    enter_tcp_host();
    const CappedWire wire;
    constexpr std::size_t size = 4 * KiB;
    Child sender{[&](const Channel& parent) {
        Source source{Role::client, parent, size};
        source.run_until_striped("192.0.2.2", 2);
        source.send_last();
        raise(SIGKILL);
    }};
    drain(sender, wire.other, Role::server, size);
}

TEST(every_kind_of_traffic_survives_the_reset_of_any_of_its_subflows)
{
    enter_tcp_host();
    const TwoWires wires;
    TrafficPair pair{Role::client, &wires.other};
    std::uint64_t resets = 0;
    for (std::size_t victim = 0; victim < 5; ++victim) {
        wait_until(
            [&] {
                pair.run_round();
                return socket_count() >= 5; // a primary, and a map and a subflow each way
            },
            {}, long_patience);
        const std::uint64_t reconnects = pair.traffic.count(Counter::reconnects);
        pair.start_round();
        configure(concat("ss -HtK $(ss -Htn state established | sort | awk 'NR == ", victim + 1,
                         " { print \"src\", $3, \"dst\", $4 }' | sed 's/\\[::ffff://g; s/]//g' | "
                         "grep . || echo dport 1)"));
        pair.finish_round();
        resets += pair.traffic.count(Counter::reconnects) - reconnects;
    }
    CHECK_GT(resets, 0);
    pair.end();
}

} // namespace weft::test
