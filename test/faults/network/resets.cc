// Connections that are reset under traffic: nothing is lost, repeated or reordered.
#include "traffic.h"

#include <algorithm>
#include <thread>

namespace weft::test {
namespace {

void await_reconnects(const Endpoint& endpoint, std::uint64_t count, Where where = {})
{
    wait_until([&] { return endpoint.counters().total(Counter::reconnects) >= count; }, where);
}

std::string port_of(const Endpoint& endpoint)
{
    return std::to_string(port_in(endpoint.name()));
}

} // namespace

TEST(a_connection_that_is_reset_mid_message_again_and_again_loses_nothing)
{
    enter_tcp_host();
    const OtherHost other;
    other.lay_wire();
    shrink_socket_buffers();
    other.visit(shrink_socket_buffers);

    for_each_role([&](Role role) {
        TrafficPair pair{role, &other};
        Traffic& traffic = pair.traffic;
        std::uint64_t resets = 0;
        for (int mid_message = 0; mid_message < (soaking() ? 300 : 6);) {
            pair.start_round();
            wait_until([&] { return traffic.is_mid_message() || traffic.has_largest_message(); });
            if (resets % 2 == 0)
                reset_connections();
            else
                other.visit([] { CHECK(try_reset_connections()); });
            mid_message += traffic.is_mid_message() ? 1 : 0;
            await_reconnects(traffic.endpoint, ++resets);
            pair.finish_round();
        }
        pair.end();
    });
}

TEST(resets_at_random_moments_lose_nothing_even_while_resuming)
{
    enter_tcp_host();
    shrink_socket_buffers();
    Process vandal{[](const Channel& parent) {
        parent.await();
        for (Random random{soak_seed() + 1};; sleep_ms(static_cast<unsigned>(random.below(8))))
            try_reset_connections();
    }};
    try_reset_connections(); // Skips the case where the child would be unable to.
    TrafficPair pair{Role::client};
    vandal.signal();
    while (pair.traffic.count(Counter::reconnects) < (soaking() ? 2000 : 20))
        pair.run_round();
    vandal.kill();
    pair.end();
}

TEST(both_sides_find_the_connection_reset_at_the_same_moment)
{
    enter_tcp_host();
    Pair pair;
    for (std::uint64_t resets = 1; resets <= (soaking() ? 500 : 10); ++resets) {
        reset_connections();
        const Op& from_a = pair.a.send(B, eager_sized);
        const Op& from_b = pair.b.send(A, eager_sized);
        check_delivered(from_a, pair.b.receive(eager_sized));
        check_delivered(from_b, pair.a.receive(eager_sized));
        await_reconnects(pair.a, resets);
        await_reconnects(pair.b, resets);
    }
    // Of the two that were made each time, one connection is left. It has two ends.
    wait_until([] { return std::ranges::count(list_connections(), '\n') == 2; });
}

TEST(a_side_that_never_saw_the_reset_gives_up_its_old_connection)
{
    enter_tcp_host();
    const OtherHost other;
    other.lay_wire();
    other.visit([] { drop_tcp_packets("tcp flags rst"); });
    for_each_role([&](Role role) {
        TrafficPair pair{role, &other};
        pair.start_round();
        reset_connections();
        pair.finish_round();
        pair.end();
        CHECK_GE(pair.traffic.count(Counter::reconnects), 1);
    });
}

TEST(a_connection_resumes_through_a_firewall_that_only_one_side_can_connect_through)
{
    enter_tcp_host();
    Pair pair;
    drop_tcp_packets("tcp flags == syn tcp dport " + port_of(pair.a));
    for (const char* end : {"sport = :", "dport = :"}) {
        reset_connections(end + port_of(pair.b));
        check_delivered(pair.b.send(A, eager_sized), pair.a.receive(eager_sized));
    }
}

TEST(close_resumes_a_connection_that_is_reset_while_it_flushes)
{
    enter_tcp_host();
    shrink_socket_buffers();
    for_each_role([](Role role) {
        Process closer{[&](const Channel& parent) {
            Endpoint endpoint{{.caps = one_sided_caps}};
            const fi_addr_t peer = connect_as(role, endpoint, parent);
            const Place window = learn_window(peer, parent);
            fetch_add(endpoint, window);
            endpoint.send(peer, 4 * MiB, {.seed = 1});
            endpoint.inject(peer, inject_size, {.seed = 2});
            CHECK_EQ(stderr_of([&] { endpoint.close(); }), "");
        }};
        Endpoint endpoint{{.caps = one_sided_caps}};
        const fi_addr_t peer = connect_as(opposite(role), endpoint, closer);
        const Window window{endpoint, peer, 8};
        std::ranges::fill(window.bytes(), 0);
        const Op& large = endpoint.receive(4 * MiB, {.source = peer});
        const Op& small = endpoint.receive(inject_size, {.source = peer});
        const Op& spare = endpoint.receive(8, {.source = peer});
        // The progress thread could otherwise take the whole message before the last reset comes.
        drop_tcp_packets("meta length gt 1000 quota over 3584 kbytes");
        announce(window.at(), closer);

        for (std::size_t resets = 0; resets < 3;) {
            const ByteView next = ByteView{large.buffer}.subspan(resets * MiB, 8);
            wait_until([&] { return !is_untouched(next); });
            reset_connections();
            await_reconnects(endpoint, ++resets);
        }
        CHECK(!large.done());
        pass_tcp_packets();
        closer.join();
        check_received(large, 4 * MiB, 1);
        check_received(small, inject_size, 2);
        CHECK_EQ(load<std::uint64_t>(window.bytes().data()), 1);
        fails_with(FI_ESHUTDOWN, endpoint.send(peer, 8, {.flags = FI_DELIVERY_COMPLETE}));
        check_pending(spare);
    });
}

TEST(close_sends_again_the_last_words_and_the_goodbye_that_a_reset_has_lost)
{
    enter_tcp_host();
    Pair pair;
    const Op& receive = pair.b.receive(inject_size, {.source = A});
    drop_tcp_packets();
    const Op& last_words = pair.a.inject(B, inject_size);
    {
        const std::jthread closer{[&] { pair.a.close(); }};
        while (configure("ss -Ht state fin-wait-1").empty())
            sleep_ms(1);
        try_reset_connections();
        pass_tcp_packets();
    }
    check_received(receive, last_words);
    fails_with(FI_ESHUTDOWN, pair.b.send(A, 8, {.flags = FI_DELIVERY_COMPLETE}));
}

TEST(operations_whose_answers_were_lost_in_a_reset_are_not_carried_out_again)
{
    enter_tcp_host();
    Pair pair{{.caps = one_sided_caps}};
    const Window window{pair.b, B, 64};
    std::ranges::fill(window.bytes(), 0);
    const Op& receive = pair.b.receive(8);

    drop_tcp_packets("tcp sport " + port_of(pair.b));
    const Op& addition = fetch_add(pair.a, window.at());
    const Op& written = write(pair.a, window.at(8), 8, {.flags = FI_DELIVERY_COMPLETE});
    const Op& send = pair.a.send(B, 8, {.flags = FI_DELIVERY_COMPLETE});
    check_received(receive, send);
    check_pending(addition);
    check_pattern(window.bytes().subspan(8, 8), written.seed);
    std::ranges::fill(window.bytes().subspan(8), 0); // A second write would undo this.

    reset_connections();
    pass_tcp_packets();
    for (const Op* op : {&addition, &written, &send})
        succeeds(*op);
    CHECK_EQ(load<std::uint64_t>(addition.buffer.data()), 0);
    pair.check_round_trip();
    CHECK_EQ(load<std::uint64_t>(&window.bytes()[0]), 1);
    CHECK_EQ(load<std::uint64_t>(&window.bytes()[8]), 0);
    check_pending(pair.b.receive(8));
}

} // namespace weft::test
