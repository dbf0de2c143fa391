// Peers that die, and peers that were never there.
#include "support/network.h"
#include "support/usage.h"
#include "support/window.h"

#include <csignal>
#include <cstdio>

namespace weft::test {

namespace {

// Connects, sends one message of the given size with tag 1, and waits to be killed.
Process::Body doomed(std::size_t size)
{
    return [size](const Channel& parent) {
        Endpoint endpoint;
        const fi_addr_t peer = connect(endpoint, parent);
        endpoint.send(peer, size, {.tag = 1, .seed = 1});
        poll_forever();
    };
}

constexpr std::size_t huge = 64 * MiB;
constexpr Options one_sided{.caps = one_sided_caps};

// Stops itself once part of a huge message has arrived.
Process::Body stops_halfway(Role role)
{
    return [role](const Channel& parent) {
        Endpoint endpoint{one_sided};
        const Window window{endpoint, A, 64};
        const Op& receive = endpoint.receive(huge, {.tag = 1});
        connect_as(role, endpoint, parent);
        announce(window.at(), parent);
        std::array<char, 17> id{};
        std::snprintf(id.data(), id.size(), "%016lx",
                      endpoint.counters().page().header.endpoint_id);
        parent.write(Bytes{id.begin(), id.end() - 1});

        wait_until([&] { return receive.has_begun(); });
        CHECK(!receive.done());
        parent.signal();
        raise(SIGSTOP);
    };
}

enum class Moment { before, during };

void check_a_kill_around_a_huge_send(Moment moment, Role role)
{
    Process victim{stops_halfway(opposite(role))};
    Pair pair{one_sided};
    Endpoint& a = pair.a;
    Op& send = a.outgoing(huge);
    const fi_addr_t peer = connect_as(role, a, victim);
    const Place window = learn_window(peer, victim);
    const Bytes id = victim.read();

    const Op& from_b = a.receive(rendezvous_sized(), {.source = B});
    std::vector<const Op*> aimed{&send, &a.receive(8, {.source = peer})};
    const auto aim_more = [&] {
        aimed.push_back(&a.send(peer, 8, {.flags = FI_DELIVERY_COMPLETE}));
        aimed.push_back(&write(a, window, 8, {.flags = FI_DELIVERY_COMPLETE}));
        aimed.push_back(&read(a, window, 8));
        aimed.push_back(&fetch_add(a, window));
        aimed.push_back(&a.receive(8, {.source = peer, .tagged = false}));
    };
    if (moment == Moment::during) {
        a.start_send(send, peer, {.tag = 1, .flags = FI_DELIVERY_COMPLETE});
        victim.await();
        victim.await_stop();
        aim_more();
    }
    victim.kill();
    const Stopwatch since_the_kill;
    if (moment == Moment::before) {
        a.start_send(send, peer, {.tag = 1});
        aim_more();
    }

    for (const Op* op : aimed)
        CHECK_CONTAINS(fails_with(FI_ECONNRESET, *op).text, std::string(id.begin(), id.end()));
    CHECK_LT(since_the_kill.elapsed().count(), 1.0);
    check_delivered(pair.b.send(A, rendezvous_sized()), from_b);
    settle(); // A second entry for any of them would show now.
}

} // namespace

TEST_ON_EACH_LINK(a_killed_peer_fails_what_was_aimed_at_it_and_nothing_else)
{
    Process victim{doomed(8)};
    Pair pair;
    Endpoint& a = pair.a;
    const fi_addr_t peer = connect(a, victim);
    const Op& wildcard = a.receive(8, {.tag = 2});
    const Op& from_b = a.receive(8, {.tag = 3, .source = B});
    const std::array aimed{
        &a.receive(8, {.tag = 2, .source = peer}),
        &a.receive(8, {.source = peer, .tagged = false}),
        &a.send(peer, rendezvous_sized()),
        &a.send(peer, 8, {.flags = FI_MATCH_COMPLETE}),
    };
    settle();
    victim.kill();

    for (const Op* op : aimed)
        CHECK_CONTAINS(fails_with(FI_ECONNRESET, *op).text, "peer");
    CHECK_EQ(a.counters().on(current_link().kind, Counter::failures), 1);
    check_delivered(pair.b.send(A, 8, {.tag = 2}), wildcard);
    check_delivered(pair.b.send(A, 8, {.tag = 3}), from_b);
}

TEST_ON_EACH_LINK(a_kill_before_a_huge_send_fails_each_operation_once_within_a_second)
{
    for_each_role([](Role role) {
        run_afresh([&] { check_a_kill_around_a_huge_send(Moment::before, role); });
    });
}

TEST_ON_EACH_LINK(a_kill_during_a_huge_send_fails_each_operation_once_within_a_second)
{
    const Setting in_pieces{"FI_HMEM_DISABLE_P2P", "1"};
    for_each_role([](Role role) {
        run_afresh([&] { check_a_kill_around_a_huge_send(Moment::during, role); });
    });
}

TEST_ON_EACH_LINK(later_operations_on_a_killed_peer_fail_too)
{
    Process victim{doomed(8)};
    Endpoint endpoint;
    const fi_addr_t peer = connect(endpoint, victim);
    victim.kill();
    wait_until([&] { return endpoint.counters().total(Counter::failures) == 1; });
    for_each_protocol(
        [&](std::size_t size) { fails_with(FI_ECONNRESET, endpoint.send(peer, size)); });
    fails_with(FI_ECONNRESET, endpoint.receive(8, {.source = peer}));
}

TEST_ON_EACH_LINK(a_message_that_arrived_outlives_its_killed_sender)
{
    Process victim{doomed(inject_sized)};
    Endpoint endpoint;
    const fi_addr_t peer = connect(endpoint, victim);
    endpoint.await_unexpected({.tag = 1});
    victim.kill();
    wait_until([&] { return endpoint.counters().total(Counter::failures) == 1; });
    check_received(endpoint.receive(inject_sized, {.tag = 1, .source = peer}), inject_sized, 1);
}

TEST_ON_EACH_LINK(a_receive_fails_when_the_sender_dies_holding_its_payload)
{
    Process victim{doomed(rendezvous_sized())};
    Endpoint endpoint;
    connect(endpoint, victim);
    endpoint.await_unexpected({.tag = 1});
    victim.stop();
    const Op& receive = endpoint.receive(rendezvous_sized(), {.tag = 1});
    settle();
    victim.kill();

    // A link that can read from a stopped process may have finished.
    if (finishes(receive).err == 0)
        check_received(receive, rendezvous_sized(), 1);
    else
        fails_with(FI_ECONNRESET, receive);
}

TEST_PAIR(an_unreachable_peer_fails_its_sends_and_the_text_lists_the_attempts)
{
    const ReservedPort deaf;
    fi_addr_t nobody = FI_ADDR_NOTAVAIL;
    CHECK_EQ(fi_av_insertsvc(a.av(), "127.0.0.1", deaf.service(), &nobody, 0, nullptr), 1);
    for_each_protocol([&](std::size_t size) {
        const Completion& entry = fails_with(FI_EHOSTUNREACH, a.send(nobody, size));
        CHECK_CONTAINS(entry.text, "peer");
        // A call on verbs begins over TCP.
        // The text names the socket of the handshake.
        const LinkKind link = current_link().kind;
        CHECK_CONTAINS(entry.text,
                       link == LinkKind::tcp || link == LinkKind::verbs ? "tcp" : "shm");
    });
    check_round_trip();
}

} // namespace weft::test
