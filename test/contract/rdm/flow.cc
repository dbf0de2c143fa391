// Floods, back pressure, credits, first contact, and progress while the application is away.
#include "support/pair.h"

#include <linux/sockios.h>
#include <sys/ioctl.h>
#include <sys/socket.h>

#include <thread>

namespace weft::test {

namespace {

constexpr std::size_t flood_message = 4 * KiB;

// Sends messages tagged 0, 1, 2 and so on, and waits until b has seen them all.
std::vector<const Op*> flood(Pair& pair, std::size_t count)
{
    std::vector<const Op*> sends;
    sends.reserve(count);
    for (std::uint64_t tag = 0; tag < count; ++tag)
        sends.push_back(&pair.a.send(B, flood_message, {.tag = tag}));
    pair.check_round_trip();
    settle();
    return sends;
}

// A send that completes unmatched has left its payload with the receiver.
std::size_t bytes_held(const std::vector<const Op*>& sends)
{
    std::size_t bytes = 0;
    for (const Op* send : sends)
        bytes += send->done() ? send->size() : 0;
    return bytes;
}

// Starts a child that makes its sends and then never calls weft again.
void check_arrives_unattended(bool connected, std::size_t count, std::size_t size)
{
    const auto reach = [&](Endpoint& endpoint, const Channel& other) {
        return connected ? connect(endpoint, other) : meet(endpoint, other);
    };
    const Process sender{[&](const Channel& parent) {
        Endpoint endpoint;
        const fi_addr_t peer = reach(endpoint, parent);
        for (std::uint64_t seed = 0; seed < count; ++seed) {
            if (size <= credit_free_size)
                endpoint.inject(peer, size, {.seed = seed});
            else
                endpoint.send(peer, size, {.seed = seed});
        }
        parent.signal();
        sleep_forever();
    }};
    Endpoint endpoint;
    reach(endpoint, sender);
    sender.await();
    for (std::uint64_t seed = 0; seed < count; ++seed)
        check_received(endpoint.receive(size), size, seed);
    endpoint.close(); // While its peer still lives.
}

// libfabric's own wrappers of these two are marked as deprecated.
ssize_t transmits_left(fid_ep* ep)
{
    return ep->ops->tx_size_left(ep);
}

ssize_t receives_left(fid_ep* ep)
{
    return ep->ops->rx_size_left(ep);
}

} // namespace

TEST_ON_EACH_LINK(a_flood_past_the_receivers_room_is_received_in_reverse)
{
    const Setting room{"FI_WEFT_UNEXPECTED_MAX", "256k"};
    Pair pair;
    const std::vector<const Op*> sends = flood(pair, 2000);
    CHECK_LE(bytes_held(sends), 256 * KiB);
    for (std::uint64_t tag = sends.size(); tag-- > 0;)
        check_delivered(*sends[tag], pair.b.receive(flood_message, {.tag = tag}));
}

TEST_ON_EACH_LINK(room_comes_back_as_messages_are_received)
{
    const Setting room{"FI_WEFT_UNEXPECTED_MAX", "1M"};
    Pair pair;
    for (int round = 0; round < 4; ++round) {
        const Note note{"round", round};
        const std::vector<const Op*> sends = flood(pair, 400);
        CHECK_GT(bytes_held(sends), 0);
        CHECK_LE(bytes_held(sends), MiB);
        for (const Op* send : sends)
            check_delivered(*send, pair.b.receive(flood_message, {.ignore = any_tag}));
        pair.check_round_trip();
    }
}

TEST_ON_EACH_LINK(injects_need_no_room)
{
    const Setting room{"FI_WEFT_UNEXPECTED_MAX", "4k"};
    Pair pair;
    std::vector<const Op*> sends;
    sends.reserve(1000);
    for (std::uint64_t tag = 0; tag < 1000; ++tag)
        sends.push_back(&pair.a.inject(B, credit_free_size, {.tag = tag}));
    for (std::uint64_t tag = sends.size(); tag-- > 0;)
        check_received(pair.b.receive(credit_free_size, {.tag = tag}), *sends[tag]);
    CHECK_EQ(pair.a.counters().total(Counter::rendezvous), 0);
}

TEST_ON_EACH_LINK(sends_to_a_stopped_peer_are_refused_in_the_end_and_none_is_lost)
{
    Process receiver{[](const Channel& parent) {
        Endpoint endpoint;
        connect(endpoint, parent);
        parent.signal();
        for (std::uint64_t seed = 0;; ++seed) {
            const Op& receive = endpoint.receive(credit_free_size, untagged);
            if (succeeds(receive).len == 0)
                return parent.write(pattern(8, seed)); // Stands for the count.
            check_received(receive, credit_free_size, seed);
            endpoint.forget_done();
        }
    }};
    Endpoint endpoint;
    const fi_addr_t peer = connect(endpoint, receiver);
    receiver.await();
    receiver.stop();

    std::uint64_t accepted = 0;
    ssize_t result = 0;
    while ((result = fi_inject(endpoint.ep(), pattern(credit_free_size, accepted).data(),
                               credit_free_size, peer)) == 0)
        CHECK_LT(++accepted * credit_free_size, 256 * MiB);
    CHECK_EQ(result, -FI_EAGAIN);
    CHECK_EQ(endpoint.counters().total(Counter::stalls), 1);

    receiver.resume();
    succeeds(endpoint.send(peer, 0, untagged));
    check_pattern(receiver.read(), accepted);
    receiver.join();
}

TEST_ON_EACH_LINK(every_transmit_credit_is_honoured_even_toward_a_stopped_peer)
{
    constexpr ssize_t credits = 3000;
    const auto size_of = [](std::uint64_t seed) {
        return seed % 10 == 0 ? eager_sized : credit_free_size;
    };
    Process receiver{[&](const Channel& parent) {
        Endpoint endpoint;
        connect(endpoint, parent);
        const auto count = parent.read_value<std::uint64_t>();
        for (std::uint64_t seed = 0; seed < count; ++seed) {
            check_received(endpoint.receive(eager_sized, untagged), size_of(seed), seed);
            endpoint.forget_done();
        }
    }};
    Endpoint endpoint{{.queue_size = credits}};
    const fi_addr_t peer = connect(endpoint, receiver);
    receiver.stop();
    CHECK_EQ(transmits_left(endpoint.ep()), credits);

    std::vector<const Op*> sends;
    const auto send = [&](std::uint64_t flags) {
        Op& op = endpoint.outgoing(size_of(sends.size()), sends.size());
        const iovec piece{op.data(), op.size()};
        const fi_msg msg{&piece, nullptr, 1, peer, &op, 0};
        CHECK_EQ(fi_sendmsg(endpoint.ep(), &msg, flags), 0);
        sends.push_back(&op);
    };
    for (ssize_t under_way = 1; under_way <= 10; ++under_way) {
        send(FI_DELIVERY_COMPLETE);
        CHECK_EQ(transmits_left(endpoint.ep()), credits - under_way);
    }
    // These complete, and give their credit back, until the link is full.
    for (ssize_t left = 0; (left = transmits_left(endpoint.ep())) != 0; poll_attached()) {
        CHECK_GT(left, 0);
        CHECK_LT(sends.size(), 100'000);
        for (; left > 0; --left)
            send(0);
    }

    receiver.write_value(std::uint64_t{sends.size()});
    receiver.resume();
    for (const Op* op : sends)
        succeeds(*op);
    CHECK_EQ(transmits_left(endpoint.ep()), credits);
    receiver.join();
}

TEST_PAIR(receive_credits_are_taken_by_posting_and_come_back_however_a_receive_ends,
          .queue_size = 4)
{
    CHECK_EQ(receives_left(b.rx()), 4);
    const Op& met = b.receive(8);
    const Op& too_short = b.receive(4, {.source = A});
    Op& cancelled = b.receive(8, {.tag = 1});
    const Op& multi = b.receive(2 * inject_sized, {.flags = FI_MULTI_RECV, .tagged = false});
    CHECK_EQ(receives_left(b.rx()), 0);
    const Op& beyond = b.receive(8, {.tag = 2}); // The size is only a hint.
    CHECK_EQ(receives_left(b.rx()), 0);
    check_delivered(a.send(B, 8, {.tag = 2}), beyond);

    check_delivered(a.send(B, 8), met);
    CHECK_EQ(receives_left(b.rx()), 1);
    a.send(B, 8);
    fails_with(FI_ETRUNC, too_short);
    CHECK_EQ(fi_cancel(&b.rx()->fid, &cancelled), 0);
    a.send(B, inject_sized, untagged);
    wait_until([&] { return !multi.entries.empty(); });
    CHECK_EQ(receives_left(b.rx()), 3);
    a.send(B, inject_sized, untagged);
    succeeds(multi);
    CHECK_EQ(receives_left(b.rx()), 4);

    const Owned<fid_ep> disabled = a.domain().open_endpoint();
    CHECK_EQ(transmits_left(disabled.get()), -FI_EOPBADSTATE);
    CHECK_EQ(receives_left(disabled.get()), -FI_EOPBADSTATE);
}

TEST_ON_EACH_LINK(both_sides_may_connect_at_once)
{
    for (int round = 0; round < 8; ++round) {
        for_each_protocol([](std::size_t size) {
            Endpoint a;
            Endpoint b;
            introduce({&a, &b});
            std::vector<Transfer> transfers;
            for (const std::size_t each : {size, inject_sized, size}) {
                transfers.push_back({a.send(B, each), b.receive(each, {.source = A})});
                transfers.push_back({b.send(A, each), a.receive(each, {.source = B})});
            }
            for (const Transfer& transfer : transfers)
                check_delivered(transfer.send, transfer.receive);
            CHECK_EQ(a.counters().total(Counter::peers), 1);
            CHECK_EQ(b.counters().total(Counter::peers), 1);
        });
    }
}

TEST_ON_EACH_LINK(a_burst_of_injects_arrives_though_the_sender_never_calls_again)
{
    check_arrives_unattended(true, 200, 64);
}

TEST_ON_EACH_LINK(a_large_send_arrives_though_the_sender_never_calls_again)
{
    check_arrives_unattended(true, 1, 16 * MiB);
}

TEST_ON_EACH_LINK(a_first_message_arrives_though_the_sender_never_calls_again)
{
    for_each_protocol(
        [](std::size_t size) { run_afresh([&] { check_arrives_unattended(false, 1, size); }); });
}

TEST(a_tcp_burst_shares_system_calls_and_the_next_lone_message_leaves_at_once)
{
    const Descriptor probe{socket(AF_INET, SOCK_STREAM, 0)};
    if (int unsent = 0; ioctl(probe.get(), SIOCOUTQNSD, &unsent) != 0)
        skip("needs SIOCOUTQNSD, without which a send completes only once it is acknowledged");
    const Setting only_tcp{"FI_WEFT_LINKS", "tcp"};
    Pair pair;
    pair.check_round_trip();
    const auto writes = [&] { return pair.a.counters().on(LinkKind::tcp, Counter::writes); };

    constexpr unsigned burst = 100;
    const std::uint64_t before_burst = writes();
    for (unsigned i = 0; i < burst; ++i)
        pair.a.send(B, 8, {.flags = FI_MORE});
    fi_cq_tagged_entry entry{};
    CHECK_EQ(fi_cq_read(pair.a.send_cq(), &entry, 1), 1);
    CHECK_LT(writes() - before_burst, burst / 2);

    const std::uint64_t before_lone = writes();
    std::this_thread::sleep_for(std::chrono::microseconds{20});
    pair.a.send(B, 8);
    CHECK_GT(writes(), before_lone);
}

} // namespace weft::test
