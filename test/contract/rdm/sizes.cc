// Sizes around every threshold, the order of mixed sizes, and sends to self.
#include "support/pair.h"

#include <sys/mman.h>

namespace weft::test {

namespace {

// Headers share a cache line or a slot with the payload, so the edges lie some way below a power of
// two: every size is tried where that matters most.
std::vector<std::size_t> telling_sizes()
{
    std::vector<std::size_t> sizes;
    sizes.reserve(600);
    for (std::size_t size = 0; size < 600; ++size)
        sizes.push_back(size);
    for (std::size_t power = KiB; power <= 4 * MiB; power *= 2) {
        if (power <= current_link().eager_max)
            for (std::size_t header = 8; header <= 64; header += 8)
                sizes.push_back(power - header);
        sizes.insert(sizes.end(), {power - 1, power, power + 1});
    }
    return sizes;
}

std::vector<const Op*> send_mixed_sizes(Endpoint& sender, fi_addr_t to, const Envelope& envelope)
{
    const std::array<std::size_t, 6> sizes{
        0, 8, inject_size + 1, eager_sized, current_link().eager_max, rendezvous_sized()};
    std::vector<const Op*> sends;
    for (const std::size_t first : sizes) { // Each size follows each other.
        for (const std::size_t second : sizes) {
            sends.push_back(&sender.send(to, first, envelope));
            sends.push_back(&sender.send(to, second, envelope));
        }
    }
    return sends;
}

} // namespace

TEST_PAIR(every_size_arrives_whole)
{
    for (const std::size_t size : telling_sizes()) {
        const Note note{"size", size};
        for_each_arrival([&](Arrival arrival) {
            const Envelope sent{.data = size % 2 == 0 ? std::optional{size} : std::nullopt};
            const Transfer exact = start(arrival, size, size);
            check_delivered(exact.send, exact.receive);
            const Transfer roomy = start(arrival, size, size + 64, sent);
            check_delivered(roomy.send, roomy.receive);
        });
        a.forget_done();
        b.forget_done();
    }
}

TEST_PAIR(buffers_may_lie_at_any_alignment_and_across_huge_pages)
{
    // Each buffer has a huge page to either side of its middle, if the kernel has any to give.
    constexpr std::size_t huge_page = 2 * MiB;
    const std::unique_ptr<std::uint8_t, decltype(&std::free)> memory{
        static_cast<std::uint8_t*>(std::aligned_alloc(huge_page, 4 * huge_page)), std::free};
    madvise(memory.get(), 4 * huge_page, MADV_HUGEPAGE);

    for (const std::size_t size : {std::size_t{33}, eager_sized, rendezvous_sized()}) {
        for (const std::size_t shift : {0, 1, 3, 8, 63}) {
            const Note size_note{"size", size};
            const Note shift_note{"shift", shift};
            std::uint8_t* const from = memory.get() + huge_page - size / 2 + shift;
            std::uint8_t* const to = memory.get() + 3 * huge_page - size / 2 - 5 * shift;
            const Bytes payload = pattern(size, shift);
            std::copy(payload.begin(), payload.end(), from);
            Op& receive = b.incoming(0);
            Op& send = a.outgoing(0);
            post([&] { return fi_recv(b.rx(), to, size, nullptr, FI_ADDR_UNSPEC, &receive); });
            post([&] { return fi_send(a.ep(), from, size, nullptr, B, &send); });
            succeeds(send);
            CHECK_EQ(succeeds(receive).len, size);
            check_same({to, size}, payload);
        }
    }
}

TEST_PAIR(rendezvous_begins_just_past_the_eager_limit)
{
    const Op& eager = send_ahead(current_link().eager_max);
    const Op& rendezvous = send_ahead(current_link().eager_max + 1);
    succeeds(eager);
    check_pending(rendezvous);
    for (const Op* send : {&eager, &rendezvous})
        check_delivered(*send, b.receive(send->size()));
}

TEST_PAIR(mixed_sizes_match_in_the_order_sent)
{
    for (const Envelope& envelope : {Envelope{}, untagged})
        for (const Op* send : send_mixed_sizes(a, B, envelope))
            check_delivered(*send, b.receive(send->size() + 1, envelope));
}

TEST_PAIR(mixed_sizes_fill_posted_receives_in_order)
{
    std::vector<const Op*> receives(72);
    for (const Op*& receive : receives)
        receive = &b.receive(rendezvous_sized());
    const std::vector<const Op*> sends = send_mixed_sizes(a, B, {});
    CHECK_EQ(sends.size(), receives.size());
    for (std::size_t i = 0; i < sends.size(); ++i)
        check_delivered(*sends[i], *receives[i]);
}

TEST_PAIR(large_messages_cross_in_both_directions_at_once)
{
    constexpr std::size_t size = 16 * MiB; // Far more than a link buffers.
    const Op& at_a = a.receive(size);
    const Op& at_b = b.receive(size);
    const Op& from_a = a.send(B, size);
    const Op& from_b = b.send(A, size);
    check_delivered(from_a, at_b);
    check_delivered(from_b, at_a);
}

TEST_PAIR(sends_to_self_take_the_self_link)
{
    std::uint64_t count = 0;
    for_each_path([&](Arrival arrival, std::size_t size) {
        Op& send = a.outgoing(size);
        Op& receive = a.incoming(size + 1);
        arrange(
            arrival, a, [&] { a.start_send(send, A, {.tag = 5, .data = 6}); },
            [&] { a.start_receive(receive, {.tag = 5, .source = A}); });
        const Completion& entry = check_delivered(send, receive);
        CHECK_EQ(entry.source, A);
        CHECK_EQ(entry.data, 6);
        CHECK_EQ(a.counters().on(LinkKind::self, Counter::messages_sent), ++count);
    });
}

TEST_PAIR(mixed_sizes_to_self_match_in_the_order_sent)
{
    for (const Op* send : send_mixed_sizes(a, A, {}))
        check_delivered(*send, a.receive(send->size()));
}

TEST_PAIR(counters_count_messages_and_their_bytes)
{
    const LinkKind link = current_link().kind;
    const auto snapshot_of = [&](const Endpoint& endpoint) {
        LinkCounters counters{};
        for (std::size_t i = 0; i < counter_names.size(); ++i)
            counters.values[i] = endpoint.counters().on(link, static_cast<Counter>(i));
        return counters;
    };
    const LinkCounters sender = snapshot_of(a);
    const LinkCounters receiver = snapshot_of(b);
    std::uint64_t bytes = 0;
    for_each_path([&](Arrival arrival, std::size_t size) {
        const Transfer transfer = start(arrival, size, size);
        check_delivered(transfer.send, transfer.receive);
        bytes += size;
    });

    const auto at_a = [&](Counter which) { return a.counters().on(link, which) - sender[which]; };
    const auto at_b = [&](Counter which) { return b.counters().on(link, which) - receiver[which]; };
    CHECK_EQ(at_a(Counter::messages_sent), 6);
    CHECK_EQ(at_a(Counter::bytes_sent), bytes);
    CHECK_EQ(at_a(Counter::rendezvous), 2);
    CHECK_EQ(at_b(Counter::messages_received), 6);
    CHECK_EQ(at_b(Counter::bytes_received), bytes);
    CHECK_EQ(at_b(Counter::unexpected), 3);
    CHECK_EQ(a.counters().on(link, Counter::peers), 1);
}

// Each would cost the receiver a system call, and its sender another.
TEST_PAIR(a_long_message_is_not_acknowledged_piece_by_piece)
{
    if (current_link().kind != LinkKind::tcp)
        not_applicable("only tcp counts a write for each answer");
    check_round_trip();
    const std::uint64_t before = b.counters().total(Counter::writes);
    const Op& receive = b.receive(12 * MiB);
    check_delivered(a.send(B, 12 * MiB), receive);
    CHECK_LE(b.counters().total(Counter::writes) - before, 5);
}

} // namespace weft::test
