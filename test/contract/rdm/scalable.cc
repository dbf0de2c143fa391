// Scalable endpoints: named contexts, their independence, and their coming and going.
#include "support/scalable.h"
#include "support/counting.h"
#include "support/network.h"
#include "support/sleeper.h"

#include <netinet/in.h>

#include <set>

namespace weft::test {

namespace {

constexpr Options with_names{.caps = named_context_caps};

// Each decides differently which contexts have their connections in common.
constexpr std::array context_arrangements{
    with_names,
    Options{.caps = named_context_caps, .threading = FI_THREAD_SAFE},
    Options{.caps = named_context_caps, .threading = FI_THREAD_COMPLETION, .separate_queues = true},
};

// Two scalable endpoints that know each other as A and B.
struct Scalables {
    explicit Scalables(int count, const Options& options = with_names,
                       std::optional<int> opened = {})
        : count{count}, a{count, options, opened}, b{count, options, opened}
    {
        introduce({&a[0], &b[0]});
    }

    // From each context of a to each of the receiver. Every receive context is offered the same
    // tags, so that a message which goes astray is matched there, and found to be another.
    void check_all_to_all(Scalable& receiver, fi_addr_t to,
                          const std::function<void()>& midway = {})
    {
        const std::array sizes{3 * 256 * KiB, inject_sized, eager_sized};
        std::vector<std::tuple<int, int, Transfer>> transfers;
        for (int tx = 0; tx < count; ++tx) {
            for (int rx = 0; rx < count; ++rx) {
                const Envelope envelope{.tag = static_cast<std::uint64_t>(tx)};
                for (const std::size_t size : sizes) {
                    transfers.emplace_back(tx, rx,
                                           Transfer{a[tx].send(context_of(to, rx), size, envelope),
                                                    receiver[rx].receive(size, envelope)});
                }
            }
        }
        if (midway)
            midway();
        for (const auto& [tx, rx, transfer] : transfers) {
            const Note from{"transmit context", tx};
            const Note onto{"receive context", rx};
            const Completion& entry = check_delivered(transfer.send, transfer.receive);
            CHECK_EQ(entry.source, A);
            CHECK_EQ(entry.queue, receiver[rx].receive_cq());
            CHECK_EQ(succeeds(transfer.send).queue, a[tx].send_cq());
        }
    }

    int count;
    Scalable a;
    Scalable b;
};

void for_each_arrangement(const std::function<void(const Options& options)>& body)
{
    for (const Options& options : context_arrangements) {
        const Note note{"threading", options.threading};
        run_afresh([&] { body(options); });
    }
}

void check_urgent_round_trip(Endpoint& a, Endpoint& b, int index)
{
    check_delivered(a.send(context_of(B, index), 8), b.receive(8));
    check_delivered(b.send(context_of(A, index), 8), a.receive(8));
}

// With attributes of its own. Its completions go to the queue of another context.
Owned<fid_ep> open_transmit_context(Scalable& scalable, int index, fi_tx_attr attributes)
{
    fid_ep* opened = nullptr;
    CHECK_EQ(fi_tx_context(scalable.ep(), index, &attributes, &opened, nullptr), 0);
    Owned<fid_ep> context{opened};
    CHECK_EQ(fi_ep_bind(opened, &scalable[0].send_cq()->fid, FI_TRANSMIT), 0);
    CHECK_EQ(fi_enable(opened), 0);
    return context;
}

std::set<int> markings_of_tcp_connections()
{
    std::set<int> markings;
    for (const int fd : open_descriptors("socket:")) {
        sockaddr_in6 peer{};
        socklen_t size = sizeof peer;
        if (getpeername(fd, reinterpret_cast<sockaddr*>(&peer), &size) != 0 ||
            peer.sin6_family == AF_UNIX)
            continue;
        const bool ipv4 = peer.sin6_family == AF_INET || IN6_IS_ADDR_V4MAPPED(&peer.sin6_addr);
        int field = 0;
        size = sizeof field;
        if (getsockopt(fd, ipv4 ? IPPROTO_IP : IPPROTO_IPV6, ipv4 ? IP_TOS : IPV6_TCLASS, &field,
                       &size) == 0)
            markings.insert(field >> 2);
    }
    return markings;
}

} // namespace

TEST_ON_EACH_LINK(every_transmit_context_reaches_every_receive_context_of_a_peer_and_of_itself)
{
    for_each_arrangement([](const Options& options) {
        Scalables both{soaking() ? 5 : 2, options};
        both.check_all_to_all(both.b, B);
        both.check_all_to_all(both.a, A);
    });
}

TEST_ON_EACH_LINK(a_plain_endpoint_reaches_the_contexts_that_a_peer_has_and_no_others)
{
    constexpr int last = max_contexts - 2;
    Scalable scalable{last + 1, with_names, 1};
    Endpoint& high = scalable.open(last);
    Endpoint plain{with_names};
    introduce({&plain, &high});
    const auto check_both_ways = [&](std::size_t size) {
        CHECK_EQ(check_delivered(plain.send(B, size), scalable[0].receive(size)).source, A);
        CHECK_EQ(check_delivered(plain.send(context_of(B, last), size), high.receive(size)).source,
                 A);
        CHECK_EQ(check_delivered(high.send(A, size), plain.receive(size, {.source = B})).source, B);
    };
    for_each_protocol(check_both_ways);

    const Op& directed = plain.receive(8, {.tag = 1, .source = B});
    stderr_of([&] {
        fails_with(FI_EHOSTUNREACH, plain.send(context_of(B, last + 1), 8));
        fails_with(FI_EHOSTUNREACH, high.send(context_of(A, 2), 8));
    });
    check_both_ways(8);
    check_delivered(scalable[0].send(A, 8, {.tag = 1}), directed);
}

TEST_ON_EACH_LINK(a_directed_receive_matches_every_context_of_its_peer_and_no_other_peer)
{
    for_each_arrangement([](const Options& options) {
        Scalable a{3, options};
        Scalable b{2, options};
        Endpoint c{with_names};
        const auto to_b = [&](Endpoint& sender) {
            return context_of(sender.insert(b[0].name()), 1);
        };
        const fi_addr_t from_a = to_b(a[0]);
        const Op& other = c.send(to_b(c), 8);
        b[1].await_unexpected();

        // These come before their sender is in the vector.
        const std::array early{&a[1].send(from_a, eager_sized, {.tag = 1}),
                               &a[2].send(from_a, rendezvous_sized(), {.tag = 2})};
        b[1].await_unexpected({.tag = 1});
        b[1].await_unexpected({.tag = 2});
        const fi_addr_t source = b[0].insert(a[0].name());
        for (const std::uint64_t tag : {1, 2}) {
            const Op& receive = b[1].receive(rendezvous_sized(), {.tag = tag, .source = source});
            CHECK_EQ(check_delivered(*early[tag - 1], receive).source, source);
        }

        for (int tx = 0; tx < 3; ++tx) {
            const Op& receive = b[1].receive(8, {.source = context_of(source, (tx + 1) % 3)});
            CHECK_EQ(check_delivered(a[tx].send(from_a, 8), receive).source, source);
        }
        CHECK_EQ(check_delivered(other, b[1].receive(8)).source, FI_ADDR_NOTAVAIL);
    });
}

TEST_ON_EACH_LINK(each_context_counts_its_own_transfers)
{
    constexpr std::uint64_t initiated = FI_SEND | FI_WRITE | FI_READ;
    constexpr std::uint64_t served = FI_RECV | FI_REMOTE_WRITE | FI_REMOTE_READ;
    Scalables both{2, {.caps = named_context_caps, .counted = initiated | served}};
    Endpoint& initiator = both.a[1];
    Endpoint& target = both.b[1];
    const Window window{target, context_of(B, 1), rendezvous_sized()};
    for_each_protocol([&](std::size_t size) {
        check_delivered(initiator.send(context_of(B, 1), size), target.receive(size));
        const Op& written = write(initiator, window.at(), size);
        const Op& copy = read(initiator, window.at(), size);
        succeeds(written);
        succeeds(copy);
        check_same(copy.buffer, written.buffer);
    });
    for (std::uint64_t kinds = initiated | served; kinds != 0; kinds &= kinds - 1) {
        const std::uint64_t kind = kinds & -kinds;
        const Note note{"kind", kind};
        check_counts(initiator.counter(kind), kind & initiated ? 3 : 0);
        check_counts(target.counter(kind), kind & served ? 3 : 0);
        check_counts(both.a[0].counter(kind), 0);
        check_counts(both.b[0].counter(kind), 0);
    }

    // Regions are the domain's: every context serves them, and atomically.
    cell_of(window.bytes()) = 0;
    std::set<std::uint64_t> fetched;
    std::array<Op*, 40> sums{};
    for (int i = 0; i < std::ssize(sums); ++i)
        sums[i] = &fetch_add(both.a[i % 2], {context_of(B, i / 2 % 2), 0, window.at().key});
    for (Op* sum : sums) {
        succeeds(*sum);
        fetched.insert(cell_of(sum->buffer));
    }
    CHECK_EQ(fetched.size(), sums.size());
    CHECK_EQ(cell_of(window.bytes()), sums.size());
}

TEST(each_transmit_context_has_its_own_default_flags_and_traffic_class)
{
    const Setting only_tcp{"FI_WEFT_LINKS", "tcp"};
    Scalables both{3, with_names, 1};
    fi_tx_attr attributes = *both.a[0].domain().info->tx_attr;
    attributes.tclass = FI_TC_LOW_LATENCY;
    const auto urgent = open_transmit_context(both.a, 1, attributes);
    attributes.tclass = FI_TC_BULK_DATA;
    attributes.op_flags = FI_MATCH_COMPLETE;
    const auto bulk = open_transmit_context(both.a, 2, attributes);
    const auto send_on = [&](fid_ep* context, std::uint64_t tag) -> Op& {
        Op& op = both.a[0].outgoing(8);
        post([&] { return fi_tsend(context, op.data(), 8, nullptr, B, tag, &op); });
        both.b[0].await_unexpected({.tag = tag});
        return op;
    };

    const Op& first = send_on(urgent.get(), 1);
    succeeds(first);
    CHECK(markings_of_tcp_connections().contains(18));
    CHECK(!markings_of_tcp_connections().contains(10));
    const Op& second = send_on(bulk.get(), 2);
    check_pending(second);
    CHECK(markings_of_tcp_connections().contains(10));
    check_delivered(first, both.b[0].receive(8, {.tag = 1}));
    check_delivered(second, both.b[0].receive(8, {.tag = 2}));
}

TEST_ON_EACH_LINK(an_urgent_context_is_not_behind_a_huge_message_that_is_under_way)
{
    const std::size_t size = soaking() ? GiB : 64 * MiB;
    const Setting in_pieces{"FI_HMEM_DISABLE_P2P", "1"};
    Scalables both{2};
    check_urgent_round_trip(both.a[1], both.b[1], 1);
    check_wins_race(3, [&] {
        const Op& receive = both.b[0].receive(size);
        const Op& send = both.a[0].send(B, size);
        wait_until([&] { return receive.has_begun(); });
        check_urgent_round_trip(both.a[1], both.b[1], 1);
        const bool has_overtaken = !receive.done();
        check_delivered(send, receive);
        return has_overtaken;
    });
}

TEST_ON_EACH_LINK(a_context_that_is_not_yet_open_is_waited_for_and_holds_up_no_other)
{
    for_each_arrangement([](const Options& options) {
        Scalables both{2, options, 1};
        Endpoint& bulk = both.a.open(1);
        std::vector<const Op*> stuck{&bulk.send(context_of(B, 1), 4 * MiB)};
        for (std::size_t i = 0; i < 20; ++i)
            stuck.push_back(&bulk.send(context_of(B, 1), i * 1000));
        check_urgent_round_trip(both.a[0], both.b[0], 0);
        check_delivered(bulk.send(B, eager_sized), both.b[0].receive(eager_sized));
        check_pending(*stuck.front());

        Endpoint& late = both.b.open(1);
        for (const Op* send : stuck)
            check_delivered(*send, late.receive(send->size()));
    });
}

TEST_ON_EACH_LINK(a_closed_transmit_context_has_delivered_and_can_be_opened_again)
{
    for_each_arrangement([](const Options& options) {
        Scalables both{2, options, 1};
        Endpoint& receiver = both.b.open(1);
        const Op& patient = receiver.receive(8, {.tag = 1, .source = A});
        for (int life = 0; life < 2; ++life) {
            Endpoint& sender = both.a.open(1, life == 0 ? FI_TRANSMIT : FI_TRANSMIT | FI_RECV);
            std::vector<Op*> sends;
            for_each_protocol(
                [&](std::size_t size) { sends.push_back(&sender.send(context_of(B, 1), size)); });
            const bool was_done = sends.back()->done();
            CHECK_EQ(stderr_of([&] { sender.close(); }), "");
            settle();
            CHECK_EQ(sends.back()->done(), was_done); // Closing reports nothing.
            for (Op* send : sends) {
                send->scribble();
                check_received(receiver.receive(send->size(), {.source = A}), *send);
            }
        }
        check_delivered(both.a[0].send(context_of(B, 1), 8, {.tag = 1}), patient);
    });
}

TEST_ON_EACH_LINK(traffic_to_a_closed_context_does_not_wake_its_former_queue)
{
    Scalables both{2, {.caps = named_context_caps, .wait_obj = FI_WAIT_FD}};
    Endpoint& receiver = both.b[1];
    check_delivered(both.a[0].send(context_of(B, 1), 8), receiver.receive(8));
    fid& queue = receiver.receive_cq()->fid;
    const auto prepare_to_sleep = [&] {
        wait_until([&] { return try_wait(receiver.domain(), queue) == 0; });
    };
    prepare_to_sleep();
    receiver.close();
    prepare_to_sleep();
    succeeds(both.a[0].send(context_of(B, 1), 8));
    CHECK(!is_readable(wait_descriptor(queue), 50));
}

TEST(a_context_that_asks_for_no_messages_needs_no_queue)
{
    const Domain domain{with_names};
    const Owned<fid_av> av = domain.open_av();
    const Owned<fid_ep> scalable = domain.open_scalable(2);
    CHECK_EQ(fi_scalable_ep_bind(scalable.get(), &av->fid, 0), 0);
    for (const std::uint64_t caps : {FI_RMA | FI_REMOTE_WRITE, FI_MSG}) {
        fi_rx_attr attributes{};
        attributes.caps = caps;
        fid_ep* opened = nullptr;
        CHECK_EQ(fi_rx_context(scalable.get(), 1, &attributes, &opened, nullptr), 0);
        const Owned<fid_ep> context{opened};
        CHECK_EQ(fi_enable(opened), caps == FI_MSG ? -FI_ENOCQ : 0);
    }
}

TEST(several_contexts_are_not_offered_beside_a_shared_one)
{
    const Info hints = weft_hints();
    hints->ep_attr->tx_ctx_cnt = 2;
    hints->ep_attr->rx_ctx_cnt = FI_SHARED_CONTEXT;
    CHECK(!find_info(hints.get()));
    std::swap(hints->ep_attr->tx_ctx_cnt, hints->ep_attr->rx_ctx_cnt);
    CHECK(!find_info(hints.get()));
}

TEST(an_overheard_address_says_why_it_reaches_no_other_context)
{
    Scalable client{2};
    Endpoint server{{.caps = named_context_caps | FI_SOURCE_ERR}};
    succeeds(client[0].send(client[0].insert(server.name()), 8));
    const fi_addr_t heard =
        server.insert(fails_with(FI_EADDRNOTAVAIL, server.receive(8)).error_data);
    stderr_of([&] {
        CHECK_CONTAINS(fails_with(FI_EHOSTUNREACH, server.send(context_of(heard, 1), 8)).text,
                       "FI_SOURCE_ERR");
    });
}

TEST_ON_EACH_LINK(a_closed_receive_context_lets_go_of_its_buffers_and_keeps_its_messages)
{
    for_each_arrangement([](const Options& options) {
        Scalables both{2, options, 1};
        Endpoint& sender = both.a[0];
        const fi_addr_t to = context_of(B, 1);
        Endpoint& first = both.b.open(1);
        const Op& abandoned = first.receive(8, {.tag = 1});
        std::vector<const Op*> sends;
        for_each_protocol([&](std::size_t size) {
            sends.push_back(&sender.send(to, size, {.tag = size}));
            first.await_unexpected({.tag = size});
        });
        first.close();
        const Op& meanwhile = sender.send(to, 8, {.tag = 1});
        check_urgent_round_trip(sender, both.b[0], 0);

        Endpoint& second = both.b.open(1, FI_RECV);
        for (const Op* send : sends)
            CHECK_EQ(
                check_delivered(*send, second.receive(send->size(), {.tag = send->size()})).source,
                A);
        check_delivered(meanwhile, second.receive(8, {.tag = 1}));
        check_pending(abandoned);
        check_blank(abandoned.buffer);
    });
}

TEST_ON_EACH_LINK(a_killed_peer_fails_what_each_context_had_aimed_at_it)
{
    for_each_arrangement([](const Options& options) {
        Process victim{[&](const Channel& parent) {
            Scalable own{3, options};
            const fi_addr_t peer = meet(own[0], parent);
            for (int rx = 0; rx < 2; ++rx)
                succeeds(own[2].send(context_of(peer, rx), 8, {.seed = 1}));
            for (int rx = 0; rx < 2; ++rx)
                own[1 - rx].await_unexpected();
            parent.signal();
            poll_forever();
        }};
        Scalables both{2, options};
        const fi_addr_t peer = meet(both.a[0], victim);
        std::vector<const Op*> aimed;
        for (int i = 0; i < 2; ++i) {
            check_received(both.a[i].receive(8, {.source = peer}), 8, 1);
            aimed.push_back(&both.a[i].receive(8, {.source = peer}));
            aimed.push_back(&both.a[i].send(context_of(peer, 1 - i), rendezvous_sized()));
        }
        const Op& wildcard = both.a[1].receive(8);
        victim.await();
        CHECK(victim.kill());

        for (const Op* op : aimed)
            fails_with(FI_ECONNRESET, *op);
        fails_with(FI_ECONNRESET, both.a[1].receive(8, {.source = peer}));
        check_delivered(both.b[0].send(context_of(A, 1), 8), wildcard);
    });
}

TEST(contexts_lose_nothing_when_their_connections_are_reset)
{
    enter_private_host();
    const Setting only_tcp{"FI_WEFT_LINKS", "tcp"};
    for_each_arrangement([](const Options& options) {
        Scalables both{2, options};
        both.check_all_to_all(both.b, B);
        for (int round = 0; round < (soaking() ? 50 : 2); ++round) {
            both.check_all_to_all(both.b, B, [&] {
                for (int polls = 0; polls < round % 5; ++polls)
                    poll_attached();
                reset_connections();
            });
        }
        CHECK_GT(both.a[1].counters().total(Counter::reconnects), 0);
    });
}

} // namespace weft::test
