// The order in which one peer's operations take effect, and fences.
#include "support/window.h"

#include <rdma/fi_atomic.h>
#include <rdma/fi_tagged.h>

namespace weft::test {

// Nothing is waited for until the end, and every read must see exactly what came before it.
TEST_PAIR(accesses_take_effect_in_the_order_posted, .caps = one_sided_caps)
{
    constexpr std::size_t size = 256 * KiB;
    for (std::uint64_t seed = 0; seed < (soaking() ? 200 : 10); ++seed) {
        const Note note{"seed", seed};
        Random random{soak_seed() + seed};
        const Window window{b, B, size};
        Bytes model = blank(size);
        std::vector<std::pair<const Op*, Bytes>> expected;
        // After a read that is too long to be ordered before a write, a fence does that.
        bool needs_fence = false;
        for (unsigned step = 0; step < 200; ++step) {
            const std::size_t length = 1 + random.below(std::size_t{1} << random.below(18));
            const std::size_t offset = random.below(std::min(size - length, 2 * length));
            const std::span run = std::span{model}.subspan(offset, length);
            if (random.below(2) == 0) {
                expected.emplace_back(&read(a, window.at(offset), length),
                                      Bytes{run.begin(), run.end()});
                needs_fence |= length > snapshot_max;
            } else if (needs_fence || length > snapshot_max || random.below(2) == 0) {
                const std::uint64_t flags = std::exchange(needs_fence, false) ? FI_FENCE : 0;
                const Op& op = write(a, window.at(offset), length, {.flags = flags});
                std::copy(op.buffer.begin(), op.buffer.end(), run.begin());
                expected.emplace_back(&op, op.buffer);
            } else {
                const Bytes& operands = a.outgoing(length).buffer;
                Op& op = a.incoming(length);
                post([&] {
                    return fi_fetch_atomic(a.ep(), operands.data(), length, nullptr, op.data(),
                                           nullptr, B, offset, window.at().key, FI_UINT8, FI_BXOR,
                                           &op);
                });
                expected.emplace_back(&op, Bytes{run.begin(), run.end()});
                std::transform(run.begin(), run.end(), operands.begin(), run.begin(),
                               std::bit_xor{});
            }
        }
        for (const auto& [op, bytes] : expected) {
            succeeds(*op);
            check_same(op->buffer, bytes);
        }
        check_same(window.bytes(), model);
        a.forget_done();
    }
}

TEST_PAIR(a_write_is_ordered_after_a_read_of_the_largest_size_promised, .caps = one_sided_caps)
{
    const std::size_t size = a.domain().info->ep_attr->max_order_war_size;
    const Window window{b, B, size};
    window.fill(0);
    std::vector<const Op*> reads;
    for (std::uint64_t seed = 1; seed <= 200; ++seed) {
        reads.push_back(&read(a, window.at(), size));
        write(a, window.at(), size, {.seed = seed});
    }
    for (std::uint64_t seed = 0; seed < reads.size(); ++seed) {
        succeeds(*reads[seed]);
        check_pattern(reads[seed]->buffer, seed);
    }
    check_round_trip();
}

TEST_PAIR(a_short_fetch_does_not_overtake_a_long_read, .caps = one_sided_caps)
{
    const Window window{b, B, 8 * MiB};
    window.fill(1);
    for (const bool is_atomic : {false, true}) {
        const Op& first = read(a, window.at(), 8 * MiB);
        const Place last_word = window.at(8 * MiB - 8);
        const Op& second = is_atomic ? fetch_add(a, last_word) : read(a, last_word, 8);
        CHECK_LT(succeeds(first).place, succeeds(second).place);
        check_pattern(first.buffer, 1);
        check_same(second.buffer, ByteView{first.buffer}.last(8));
    }
}

TEST_PAIR(a_small_buffer_is_free_at_once_even_if_its_send_waits_behind_reads,
          .caps = one_sided_caps)
{
    const Window window{b, B, 8 * MiB};
    const std::array reads{&read(a, window.at(), 8 * MiB), &read(a, window.at(), 8)};
    Op& send = a.send(B, inject_sized);
    send.scribble();
    check_delivered(send, b.receive(inject_sized));
    for (const Op* op : reads)
        succeeds(*op);
}

TEST_PAIR(a_message_arrives_after_the_writes_before_it, .caps = one_sided_caps)
{
    const Window window{b, B, 8 * MiB};
    const Op& notice = b.receive(8);
    const Op& written = write(a, window.at(), 8 * MiB);
    a.inject(B, 8);
    succeeds(notice);
    check_pattern(window.bytes(), written.seed);
    succeeds(written);
}

TEST_PAIR(a_message_arrives_after_the_reads_before_it, .caps = one_sided_caps)
{
    const Window window{b, B, 8 * MiB};
    window.fill(1);
    const Op& notice = b.receive(8);
    const Op& fetched = read(a, window.at(), 8 * MiB);
    a.inject(B, 8);
    succeeds(notice);
    window.fill(2);
    succeeds(fetched);
    check_pattern(fetched.buffer, 1);
}

// The message lands in the window, so the accesses show which came first.
TEST_PAIR(a_read_and_a_write_do_not_overtake_a_message, .caps = one_sided_caps)
{
    for (const std::size_t size : {eager_sized, inject_sized, eager_sized, 8 * MiB}) {
        const Note note{"size", size};
        const Window window{b, B, size};
        Op& receive = b.incoming(0);
        CHECK_EQ(fi_trecv(b.rx(), window.bytes().data(), size, nullptr, A, 0, 0, &receive), 0);
        const Op& send = a.send(B, size, {.seed = 1});
        const Op& fetched = read(a, window.at(size - 8), 8);
        const Op& written = write(a, window.at(size - 8), 8, {.seed = 2});

        for (const Op* op : {&send, &std::as_const(receive), &fetched, &written})
            succeeds(*op);
        check_pattern(window.bytes().first(size - 8), 1);
        check_same(fetched.buffer, ByteView{send.buffer}.last(8));
        check_pattern(window.bytes().last(8), 2);
    }
}

TEST_PAIR(an_access_does_not_wait_for_a_message_that_nobody_has_matched, .caps = one_sided_caps)
{
    const Window window{b, B, 8};
    const Op& unmatched = a.send(B, rendezvous_sized());
    succeeds(write(a, window.at(), 8, {.seed = 3}));
    check_pattern(window.bytes(), 3);
    check_delivered(unmatched, b.receive(unmatched.size()));
}

TEST_PAIR(the_entry_of_a_message_shows_that_the_one_before_it_is_there, .selective = true)
{
    // The first is also the first to that peer, and so has no credit.
    for (const std::size_t size : {eager_sized, 16 * MiB}) {
        for (const bool is_silent : {true, false}) {
            for_each_arrival([&](Arrival arrival) {
                const Note note{"size", size};
                Op& long_one = b.incoming(size);
                Op& short_one = b.incoming(8);
                const Op* sent = nullptr;
                const auto send = [&] {
                    sent = &a.send(B, size, {.tag = 1});
                    a.inject(B, 8, {.tag = 2});
                };
                arrange(arrival, b, send, [&] {
                    b.start_receive(long_one, {.tag = 1, .silent = is_silent});
                    b.start_receive(short_one, {.tag = 2});
                });
                succeeds(short_one);
                CHECK(is_silent || long_one.done());
                long_one.mirror.reconcile();
                check_pattern(long_one.buffer, sent->seed);
                succeeds(*sent);
            });
        }
    }
}

TEST_PAIR(a_fence_at_match_complete_waits_for_earlier_matches, .caps = one_sided_caps)
{
    constexpr std::uint64_t flags = FI_FENCE | FI_MATCH_COMPLETE;
    for_each_protocol([&](std::size_t size) {
        const Op& earlier = a.inject(B, 8, {.tag = 1});
        const Op& fenced = a.send(B, size, {.tag = 2, .flags = flags});
        const Op& later = a.inject(B, 8, {.tag = 3});
        check_received(b.receive(size, {.tag = 2}), fenced);
        check_pending(fenced);
        check_received(b.receive(8, {.tag = 1}), earlier);
        succeeds(fenced);
        check_received(b.receive(8, {.tag = 3}), later);
    });

    const Window window{b, B, 8};
    const Op& earlier = a.inject(B, 8);
    const Op& written = write(a, window.at(), 8, {.flags = flags});
    check_pending(written);
    check_received(b.receive(8), earlier);
    succeeds(written);
    check_pattern(window.bytes(), written.seed);
}

TEST_PAIR(a_fence_at_match_complete_fails_if_the_peer_closes_first, .caps = one_sided_caps)
{
    a.inject(B, 8, {.tag = 1});
    const Op& fenced = a.send(B, 8, {.tag = 2, .flags = FI_FENCE | FI_MATCH_COMPLETE});
    check_received(b.receive(8, {.tag = 2}), fenced);
    b.close();
    fails_with(FI_ESHUTDOWN, fenced);
}

TEST_PAIR(a_fenced_operation_can_use_what_a_read_before_it_fetches, .caps = one_sided_caps)
{
    for (const std::size_t size : {std::size_t{8}, 2 * MiB}) {
        const Window source{b, B, size};
        const Window sink{b, B, size};
        source.fill(1);
        Op& fetched = read(a, source.at(), size);
        Op& written = a.incoming(0);
        Op& sent = a.incoming(0);
        const iovec local{fetched.data(), size};
        const fi_rma_iov remote{0, size, sink.at().key};
        const fi_msg_rma msg{&local, nullptr, 1, B, &remote, 1, &written, 0};
        CHECK_EQ(fi_writemsg(a.ep(), &msg, FI_FENCE), 0);
        CHECK_EQ(fi_tsend(a.ep(), fetched.data(), size, nullptr, B, 0, &sent), 0);

        check_received(b.receive(size), size, 1);
        CHECK_LT(succeeds(fetched).place, succeeds(written).place);
        check_pattern(sink.bytes(), 1);
        succeeds(sent);
    }
}

TEST_PAIR(a_fence_holds_back_all_that_follows_it_to_that_peer_alone, .caps = one_sided_caps)
{
    Endpoint c{{.caps = one_sided_caps}};
    admit(c);
    const Window window{b, B, 8};
    const Op& unmatched = send_ahead(rendezvous_sized(), {.tag = 1});
    const Op& fenced = a.send(B, 8, {.tag = 2, .flags = FI_FENCE});
    const Op& written = write(a, window.at(), 8);
    const Op& injected = a.inject(B, 8, {.tag = 2});
    const Op& first = b.receive(8, {.tag = 2});
    const Op& second = b.receive(8, {.tag = 2});

    check_delivered(a.send(C, 8, {.flags = FI_FENCE}), c.receive(8));
    for (const Op* op : {&fenced, &written, &first, &second})
        check_pending(*op);
    check_blank(window.bytes());

    check_delivered(unmatched, b.receive(unmatched.size(), {.tag = 1}));
    check_delivered(fenced, first);
    check_received(second, injected);
    CHECK_LT(succeeds(unmatched).place, succeeds(fenced).place);
    succeeds(written);
    check_pattern(window.bytes(), written.seed);
}

TEST_PAIR(what_waits_behind_a_fence_is_bounded, .caps = one_sided_caps)
{
    const Op& unmatched = send_ahead(rendezvous_sized(), {.tag = 1});
    a.send(B, 0, {.tag = 2, .flags = FI_FENCE});
    std::uint32_t accepted = 0;
    while (fi_tinject(a.ep(), &accepted, sizeof accepted, B, 0) == 0)
        CHECK_LT(++accepted, 100'000);
    CHECK_GT(accepted, 0);

    check_delivered(unmatched, b.receive(unmatched.size(), {.tag = 1}));
    for (std::uint32_t i = 0; i < accepted; ++i) {
        const Op& receive = b.receive(sizeof i);
        succeeds(receive);
        check_same(receive.buffer, {reinterpret_cast<const std::uint8_t*>(&i), sizeof i});
    }
}

TEST_ON_EACH_LINK(closing_lets_a_fenced_write_pass_on_what_a_read_fetches)
{
    for (const fi_addr_t owner : {B, A}) {
        for (const std::size_t size : {4 * KiB, 16 * MiB}) {
            Pair pair{{.caps = one_sided_caps}};
            const Window source{owner == B ? pair.b : pair.a, owner, size};
            const Window sink{owner == B ? pair.b : pair.a, owner, size};
            source.fill(1);
            Op& op = read(pair.a, source.at(), size);
            start_write(pair.a, op, sink.at(), {.flags = FI_FENCE});
            pair.a.close();
            pair.a.detach(); // Both operations have one context, and may have completed.
            const Endpoint& target = owner == B ? pair.b : pair.a;
            wait_until([&] { return target.counters().total(Counter::served) == 2; });
            settle();
            check_pattern(sink.bytes(), 1);
        }
    }
}

TEST_PAIR(closing_delivers_the_long_messages_on_both_sides_of_a_fence, .caps = one_sided_caps)
{
    const Op& before = a.send(B, rendezvous_sized());
    const Op& after = a.send(B, rendezvous_sized(), {.flags = FI_FENCE});
    a.close();
    check_received(b.receive(before.size()), before);
    check_received(b.receive(after.size()), after);
}

} // namespace weft::test
