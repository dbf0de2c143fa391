// Closing an endpoint, and what its peers see afterwards.
#include "support/window.h"

namespace weft::test {

TEST_PAIR(close_discards_receives_without_a_completion)
{
    const Op& tagged = b.receive(8);
    const Op& directed = b.receive(8, {.source = A});
    const Op& multi = b.receive(1000, {.flags = FI_MULTI_RECV, .tagged = false});
    b.close();
    for (const Op* receive : {&tagged, &directed, &multi})
        check_pending(*receive);
}

TEST_PAIR(close_frees_unexpected_and_claimed_messages_and_fails_their_waiting_sends)
{
    std::vector<const Op*> waiting;
    for_each_protocol([&](std::size_t size) {
        waiting.push_back(&send_ahead(size, {.flags = FI_MATCH_COMPLETE}));
    });
    waiting.push_back(&send_ahead(rendezvous_sized(), {.tag = 1}));
    succeeds(b.receive(0, {.tag = 1, .flags = FI_PEEK | FI_CLAIM}));
    b.close();
    for (const Op* send : waiting)
        fails_with(FI_ESHUTDOWN, *send);
}

TEST_PAIR(close_delivers_the_sends_that_it_accepted)
{
    std::vector<const Op*> sends;
    for (int i = 0; i < 100; ++i) {
        sends.push_back(&a.inject(B, inject_size));
        sends.push_back(&a.send(B, eager_sized));
    }
    CHECK_EQ(stderr_of([&] { a.close(); }), "");
    for (const Op* send : sends)
        check_received(b.receive(send->size(), {.source = A}), *send);
}

TEST_PAIR(close_finishes_a_matched_rendezvous_without_a_completion)
{
    const Transfer transfer = start(Arrival::expected, 16 * MiB, 16 * MiB);
    a.close();
    transfer.send.scribble();
    check_received(transfer.receive, transfer.send);
    check_pending(transfer.send);
}

TEST_PAIR(close_hands_over_an_unmatched_rendezvous_if_there_is_room)
{
    Op& send = send_ahead(rendezvous_sized());
    const Op& behind = a.inject(B, 8);
    a.close();
    send.scribble();
    settle();
    check_received(b.receive(send.size()), send);
    check_received(b.receive(8), behind);
}

TEST_ON_EACH_LINK(a_rendezvous_that_found_no_room_at_close_fails_its_receive)
{
    const Setting room{"FI_WEFT_UNEXPECTED_MAX", "64k"};
    Pair pair;
    pair.send_ahead(MiB);
    const Op& behind = pair.a.inject(B, 8);
    stderr_of([&] { pair.a.close(); });
    CHECK_CONTAINS(fails_with(FI_ESHUTDOWN, pair.b.receive(MiB)).text, "peer");
    check_received(pair.b.receive(8), behind);
}

TEST_PAIR(directed_receives_stay_posted_after_their_peer_closes)
{
    Op& receive = b.receive(8, {.source = A});
    a.close();
    check_pending(receive);
    check_pending(b.receive(8, {.source = A}));
    CHECK_EQ(b.counters().total(Counter::failures), 0);
    CHECK_EQ(fi_cancel(&b.rx()->fid, &receive), 0);
    fails_with(FI_ECANCELED, receive);
}

TEST_PAIR(a_send_to_a_closed_peer_fails_if_it_asked_for_a_completion)
{
    b.close();
    settle();
    for_each_protocol([&](std::size_t size) {
        const Completion& entry = fails_with(FI_ESHUTDOWN, a.send(B, size));
        CHECK_EQ(entry.flags, FI_SEND | FI_TAGGED);
        CHECK_CONTAINS(entry.text, "peer");
    });
}

TEST_PAIR(whatever_is_aimed_at_a_closed_peer_fails_though_it_asked_for_no_completion,
          .caps = one_sided_caps, .selective = true)
{
    b.close();
    settle();
    a.expect_unowned();
    a.inject(B, 8);
    CHECK_EQ(a.next_unowned().err, FI_ESHUTDOWN);
    for_each_protocol([&](std::size_t size) {
        fails_with(FI_ESHUTDOWN, a.send(B, size, {.silent = true}));
        fails_with(FI_ESHUTDOWN, write(a, {B, 0, 1}, size, {.silent = true}));
        fails_with(FI_ESHUTDOWN, read(a, {B, 0, 1}, size, {.silent = true}));
    });
    CHECK_EQ(a.counters().total(Counter::undelivered), 10);
    CHECK_EQ(stderr_of([&] { a.close(); }), "");
}

// The sender has not polled, and so cannot know. MPI's ranks finalize like this.
TEST_ON_EACH_LINK(of_what_crosses_a_goodbye_only_an_inject_makes_no_entry)
{
    for (const bool is_inject : {true, false}) {
        Pair pair{{.selective = true}};
        pair.check_round_trip();
        pair.a.expect_unowned();
        const std::uint64_t sent = pair.a.counters().total(Counter::messages_sent);
        pair.b.close();
        const Op& op = is_inject ? pair.a.inject(B, 8) : pair.a.send(B, 8, {.silent = true});
        const bool has_crossed = pair.a.counters().total(Counter::messages_sent) > sent;
        if (is_inject && has_crossed) {
            settle();
            CHECK_EQ(pair.a.unowned_count(), 0);
            continue;
        }
        wait_until([&] { return op.done() || pair.a.unowned_count() > 0; });
        CHECK_EQ(op.done() ? finishes(op).err : pair.a.next_unowned().err, FI_ESHUTDOWN);
    }
}

TEST_ON_EACH_LINK(close_gives_up_on_a_stopped_peer_and_says_so)
{
    const Process receiver{[](const Channel& parent) {
        Endpoint endpoint;
        connect(endpoint, parent);
        poll_forever();
    }};
    const Setting timeout{"FI_WEFT_TIMEOUT", "1s"};
    Endpoint endpoint;
    const fi_addr_t peer = connect(endpoint, receiver);
    receiver.stop();
    endpoint.send(peer, 16 * MiB);
    CHECK_CONTAINS(stderr_of([&] { endpoint.close(); }), "peer");
}

TEST_ON_EACH_LINK(close_leaves_no_descriptor_or_thread_behind)
{
    const auto use_and_close = [] {
        Pair pair;
        for_each_protocol(
            [&](std::size_t size) { check_delivered(pair.a.send(B, size), pair.b.receive(size)); });
    };
    const std::size_t descriptors = open_descriptors().size();
    const std::size_t threads = thread_count();
    use_and_close();
    CHECK_EQ(open_descriptors().size(), descriptors);
    wait_until([&] { return thread_count() == threads; }); // /proc lags behind a join.
}

} // namespace weft::test
