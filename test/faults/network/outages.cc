// Networks that fail for a while, in part, or for good.
#include "traffic.h"

#include <algorithm>

namespace weft::test {
namespace {

// This host and another, with small buffers so that a round is still under way when a fault comes.
struct TwoHosts {
    TwoHosts()
    {
        other.lay_wire();
        shrink_socket_buffers();
        other.visit(shrink_socket_buffers);
    }

    void on_both(const std::function<void()>& body) const
    {
        body();
        other.visit(body);
    }

    OtherHost other;
};

// Leaves the child stopped, and the round unable to finish without the network.
void hold_a_round(TrafficPair& pair)
{
    pair.child.stop();
    pair.start_round();
}

void run_through_an_outage(Role role, const std::function<void()>& meanwhile)
{
    enter_tcp_host();
    const TwoHosts hosts;
    TrafficPair pair{role, &hosts.other};
    hold_a_round(pair);
    configure("ip link set wire down");
    pair.child.resume();
    meanwhile();
    poll_for(5);
    CHECK(!pair.traffic.has_largest_message());
    configure("ip link set wire up");
    pair.finish_round();
    pair.end();
}

// The error comes no sooner than the timeout, and names the setting both there and on stderr.
void check_times_out(const std::vector<const Op*>& ops, const Stopwatch& since_last_contact)
{
    const std::string said = stderr_of([&] {
        wait_until([&] { return std::ranges::any_of(ops, &Op::done); });
        CHECK_GE(since_last_contact.elapsed().count(), short_timeout);
        for (const Op* op : ops) {
            CHECK_CONTAINS(fails_with(FI_ETIMEDOUT, *op).text, "FI_WEFT_TIMEOUT");
            CHECK_CONTAINS(finishes(*op).text, "192.0.2.2");
        }
    });
    CHECK_CONTAINS(said, "FI_WEFT_TIMEOUT");
}

// For a peer that is about to be lost. Such a send cannot succeed unless it arrives.
constexpr Envelope for_the_old{.tag = 1, .flags = FI_DELIVERY_COMPLETE};
constexpr const char* shared_port = "20000";

// When told to, takes the port of a process that was on its host, and expects a single message.
Process::Body successor_on(const OtherHost& host)
{
    return [&host](const Channel& parent) {
        host.enter();
        parent.await();
        Endpoint endpoint;
        CHECK_EQ(std::to_string(port_in(endpoint.name())), shared_port);
        const Op& anything = endpoint.receive(MiB, {.ignore = any_tag});
        parent.write(endpoint.name());
        check_received(anything, eager_sized, 2);
        parent.await();
        CHECK_EQ(endpoint.counters().total(Counter::messages_received), 1);
        CHECK_EQ(endpoint.counters().total(Counter::served), 0);
    };
}

void check_only_new_messages_reach(Process& successor, const Name& name, Traffic& traffic,
                                   int old_error)
{
    Endpoint& endpoint = traffic.endpoint;
    fails_with(old_error, endpoint.send(traffic.peer, 8, for_the_old));
    succeeds(endpoint.send(endpoint.insert(name), eager_sized,
                           {.flags = FI_DELIVERY_COMPLETE, .seed = 2}));
    fails_with(old_error, endpoint.send(traffic.peer, 8, for_the_old));
    successor.signal();
    successor.join();
}

std::vector<const Op*> aim_at_peer(Traffic& traffic)
{
    return {&traffic.endpoint.send(traffic.peer, 8, for_the_old),
            &traffic.endpoint.send(traffic.peer, MiB, for_the_old),
            &traffic.endpoint.receive(8, {.source = traffic.peer})};
}

} // namespace

WAITING_TESTS(a_wire_that_is_down_for_five_seconds_loses_nothing, Role role)
{
    run_through_an_outage(role, [] {});
}

WAITING_TESTS(a_reset_while_the_wire_is_down_loses_nothing, Role role)
{
    run_through_an_outage(role, [] { reset_connections(); });
}

WAITING_TESTS(traffic_moves_to_a_second_wire_when_the_first_falls_silent, Role role)
{
    enter_tcp_host();
    use_timeout(2 * short_timeout);
    const TwoHosts hosts;
    hosts.other.lay_wire("spare", "198.51.100.1/24", "198.51.100.2/24");
    drop_tcp_packets("iifname spare");
    TrafficPair pair{role, &hosts.other};
    pass_tcp_packets();

    hold_a_round(pair);
    hosts.on_both([] { drop_tcp_packets("iifname wire"); });
    pair.child.resume();
    pair.finish_round();
    CHECK_CONTAINS(list_connections(), "198.51.100.2");
    CHECK_GE(pair.traffic.count(Counter::reconnects), 1);
    pair.end();
}

WAITING_TESTS(a_host_that_vanishes_times_out_and_its_successor_gets_nothing_old, Role role)
{
    enter_tcp_host();
    use_timeout(short_timeout);
    const Setting port{"FI_WEFT_PORTS", shared_port};
    const TwoHosts hosts;
    Child successor{successor_on(hosts.other)};
    TrafficPair pair{role, &hosts.other};
    const Stopwatch since_last_contact;
    pair.run_round();

    hosts.on_both([] { drop_tcp_packets(); });
    const Stopwatch since_the_loss;
    check_times_out(aim_at_peer(pair.traffic), since_last_contact);
    CHECK_LT(since_the_loss.elapsed().count(), 2 * short_timeout);

    pair.child.kill();
    successor.signal();
    const Name name = successor.read();
    hosts.on_both(pass_tcp_packets);
    check_only_new_messages_reach(successor, name, pair.traffic, FI_ETIMEDOUT);
}

WAITING_TESTS(a_new_process_on_the_port_of_a_silent_one_shows_that_it_died, Role role)
{
    enter_tcp_host();
    const Setting port{"FI_WEFT_PORTS", shared_port};
    const TwoHosts hosts;
    Child successor{successor_on(hosts.other)};
    TrafficPair pair{role, &hosts.other};

    hosts.on_both([] { drop_tcp_packets(); });
    const std::vector<const Op*> ops = aim_at_peer(pair.traffic);
    pair.child.kill();
    hosts.other.visit([] { try_reset_connections(); }); // As a reboot would forget them.
    successor.signal();
    const Name name = successor.read();
    hosts.on_both(pass_tcp_packets);

    for (const Op* op : ops)
        fails_with(FI_ECONNRESET, *op);
    check_only_new_messages_reach(successor, name, pair.traffic, FI_ECONNRESET);
}

WAITING_TESTS(a_directed_receive_alone_times_out_when_the_other_host_is_unplugged, Role role)
{
    enter_tcp_host();
    use_timeout(short_timeout);
    const TwoHosts hosts;
    TrafficPair pair{role, &hosts.other};
    Endpoint& endpoint = pair.traffic.endpoint;
    const Stopwatch since_last_contact;
    pair.run_round();

    hosts.other.visit([] { configure("ip link set wire down"); });
    const Op& wildcard = endpoint.receive(8);
    check_times_out({&endpoint.receive(8, {.source = pair.traffic.peer})}, since_last_contact);
    CHECK(!wildcard.done());
}

WAITING_TEST(a_name_that_only_one_side_gave_up_works_again_once_it_is_inserted_anew)
{
    enter_tcp_host();
    Endpoint patient;
    use_timeout(short_timeout);
    Endpoint hasty;
    fi_addr_t peer = hasty.insert(patient.name());
    check_delivered(hasty.send(peer, 8), patient.receive(8));
    drop_tcp_packets();
    fails_with(FI_ETIMEDOUT, hasty.send(peer, 8, for_the_old));
    pass_tcp_packets();

    CHECK_EQ(fi_av_remove(hasty.av(), &peer, 1, 0), 0);
    const Op& anything = patient.receive(eager_sized, {.ignore = any_tag});
    check_delivered(hasty.send(hasty.insert(patient.name()), eager_sized), anything);
}

WAITING_TEST(a_host_that_vanishes_behind_a_zero_window_times_out)
{
    enter_tcp_host();
    use_timeout(short_timeout);
    const TwoHosts hosts;
    TrafficPair pair{Role::client, &hosts.other};
    pair.child.stop();
    const Stopwatch since_last_contact;
    const Op& stuck = write(pair.traffic.endpoint, {pair.traffic.peer, 0, 0}, MiB);
    await_zero_window();
    hosts.on_both([] { drop_tcp_packets(); });
    check_times_out({&stuck}, since_last_contact);
}

WAITING_TEST(a_path_that_drops_large_packets_times_out)
{
    enter_tcp_host();
    use_timeout(short_timeout);
    const TwoHosts hosts;
    // The least that IPv4 promises to carry, which the handshake must fit in.
    hosts.on_both([] { drop_tcp_packets("meta length > 576"); });
    const Stopwatch since_last_contact;
    TrafficPair pair{Role::client, &hosts.other};
    Traffic& traffic = pair.traffic;
    check_times_out({&traffic.endpoint.send(traffic.peer, eager_sized, for_the_old)},
                    since_last_contact);
}

} // namespace weft::test
