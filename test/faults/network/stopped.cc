// Ranks that are stopped or busy for longer than the timeout. None of them is dead.
#include "traffic.h"

namespace weft::test {
namespace {

// The kernel doubles the pause between its probes of a zero window, so it takes about 10 s for one
// pause to outlast the timeout.
double long_absence()
{
    return soaking() ? 5 * short_timeout : short_timeout + 2;
}

void wake_and_end(TrafficPair& pair)
{
    poll_for(long_absence());
    CHECK(!pair.traffic.has_largest_message());
    pair.child.resume();
    pair.finish_round();
    pair.end();
}

void receive_one(const Channel& parent)
{
    Endpoint endpoint;
    parent.write(endpoint.name());
    check_received(endpoint.receive(eager_sized), eager_sized, 1);
}

const Op& send_one(Endpoint& endpoint, const Name& to)
{
    return endpoint.send(endpoint.insert(to), eager_sized, {.seed = 1});
}

} // namespace

WAITING_TESTS(a_stopped_rank_is_not_dead, LinkKind link)
{
    use_timeout(short_timeout);
    TrafficPair pair{Role::client};
    pair.child.stop();
    pair.start_round();
    wake_and_end(pair);
    CHECK_EQ(pair.traffic.endpoint.counters().on(link, Counter::peers), 1);
}

WAITING_TESTS(a_rank_that_computes_without_calling_weft_is_not_dead, LinkKind link)
{
    use_timeout(short_timeout);
    TrafficPair pair{Role::client};
    pair.keep_child_busy(long_absence());
    pair.run_round();
    pair.end();
    CHECK_EQ(pair.traffic.endpoint.counters().on(link, Counter::peers), 1);
}

WAITING_TEST(a_stopped_rank_with_a_zero_window_is_not_dead)
{
    enter_tcp_host();
    use_timeout(short_timeout);
    shrink_socket_buffers();
    TrafficPair pair{Role::client};
    pair.child.stop();
    Op filler{pattern(MiB, 1), 1}; // A round would free one of the endpoint's.
    start_write(pair.traffic.endpoint, filler, {pair.traffic.peer, 0, UINT64_MAX});
    pair.start_round();
    await_zero_window();
    wake_and_end(pair);
    fails_with(FI_EKEYREJECTED, filler);
}

WAITING_TESTS(a_stopped_rank_whose_connection_is_reset_is_not_dead, Role role)
{
    enter_tcp_host();
    use_timeout(short_timeout);
    TrafficPair pair{role};
    pair.child.stop();
    pair.start_round();
    // The second reset hits the call that waits for the stopped rank to accept it.
    for (int resets = 0; resets < 2; ++resets)
        reset_connections();
    wake_and_end(pair);
    CHECK_GE(pair.traffic.count(Counter::reconnects), 1);
}

WAITING_TESTS(a_rank_that_is_stopped_before_first_contact_is_not_dead, LinkKind link)
{
    use_timeout(short_timeout);
    Child receiver{receive_one};
    const Name name = receiver.read();
    receiver.stop();
    Endpoint endpoint;
    const Op& send = send_one(endpoint, name);
    poll_for(long_absence());
    CHECK(!send.done());
    receiver.resume();
    succeeds(send);
    receiver.join();
    CHECK_EQ(endpoint.counters().on(link, Counter::peers), 1);
}

// The other side drops it as a stranger meanwhile.
WAITING_TEST(a_rank_that_is_stopped_in_the_middle_of_its_handshake_reconnects)
{
    enter_tcp_host();
    use_timeout(short_timeout);
    Child receiver{receive_one};
    const Name name = receiver.read();
    receiver.stop();
    Child sender{[&](const Channel&) {
        Endpoint endpoint;
        succeeds(send_one(endpoint, name));
    }};
    // The first column counts the bytes that wait to be read.
    const std::string at_receiver = "sport = :" + std::to_string(port_in(name));
    wait_until([&] { return std::strtol(list_connections(at_receiver).c_str(), nullptr, 10) > 0; });
    sender.stop();
    receiver.resume();
    poll_for(long_absence());
    sender.resume();
    sender.join();
    receiver.join();
}

WAITING_TEST(new_callers_do_not_prolong_a_close_that_waits_for_a_stopped_rank)
{
    use_link(LinkKind::tcp);
    use_timeout(1);
    Child receiver{receive_one};
    const Name name_of_stopped = receiver.read();
    receiver.stop();
    Child closer{[&](const Channel& parent) {
        Endpoint endpoint;
        send_one(endpoint, name_of_stopped);
        parent.write(endpoint.name());
        CHECK_CONTAINS(stderr_of([&] { endpoint.close(); }), "close gives up");
    }};

    const Name name = closer.read();
    std::deque<Endpoint> callers;
    while (!closer.has_ended()) {
        CHECK_LT(callers.size(), 50);
        send_one(callers.emplace_back(), name);
        poll_for(0.25);
    }
    closer.join();
}

} // namespace weft::test
