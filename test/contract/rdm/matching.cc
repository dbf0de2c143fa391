// Which receive a message meets: tags, ignore masks, sources and order.
#include "support/pair.h"

namespace weft::test {

namespace {

constexpr std::uint64_t bit(unsigned index)
{
    return std::uint64_t{1} << index;
}

constexpr unsigned many_masks = 24; // Three times what the matcher indexes.

} // namespace

TEST_PAIR(all_64_bits_of_a_tag_count)
{
    const Op& zero = b.receive(8, {.tag = 0});
    std::array<const Op*, 64> receives{};
    for (unsigned i = 0; i < 64; ++i)
        receives[i] = &b.receive(8, {.tag = bit(i)});
    for (unsigned i = 64; i-- > 0;)
        CHECK_EQ(check_delivered(a.send(B, 8, {.tag = bit(i)}), *receives[i]).tag, bit(i));
    check_pending(zero);
}

TEST_PAIR(tagged_and_untagged_messages_never_cross)
{
    const Op& tagged_receive = b.receive(8, {.ignore = any_tag});
    const Op& untagged_send = send_ahead(8, untagged);
    check_delivered(a.send(B, 8), tagged_receive);

    const Op& tagged_send = send_ahead(8);
    check_delivered(untagged_send, b.receive(8, untagged));
    check_pending(b.receive(8, untagged));
    check_delivered(tagged_send, b.receive(8));
}

TEST_PAIR(ignored_bits_match_anything_and_the_entry_has_the_senders_tag)
{
    const Op& near_miss = send_ahead(8, {.tag = 0xab12});
    for_each_arrival([&](Arrival arrival) {
        const Transfer transfer =
            start(arrival, 8, 8, {.tag = 0xaa34}, {.tag = 0xaaff, .ignore = 0x00ff});
        CHECK_EQ(check_delivered(transfer.send, transfer.receive).tag, 0xaa34);
    });
    check_delivered(near_miss, b.receive(8, {.ignore = any_tag}));
}

TEST_PAIR(the_oldest_matching_receive_wins_whatever_its_kind)
{
    std::vector<const Op*> receives;
    for (int round = 0; round < 2; ++round) {
        for (unsigned i = 0; i < many_masks; ++i) {
            const fi_addr_t source = i % 3 == 0 ? A : FI_ADDR_UNSPEC;
            receives.push_back(&b.receive(8, {.tag = 1, .ignore = bit(i) - 1, .source = source}));
        }
    }
    for (const Op* receive : receives)
        check_delivered(a.send(B, 8, {.tag = 1}), *receive);
}

// Receive i takes only tags with i in the top byte, under a mask of its own.
TEST_PAIR(each_of_many_masks_finds_its_own_message)
{
    const auto wanted = [](unsigned i) {
        return Envelope{.tag = std::uint64_t{i} << 56, .ignore = bit(i)};
    };
    const auto sent = [](unsigned i) { return Envelope{.tag = std::uint64_t{i} << 56 | bit(i)}; };

    std::array<const Op*, many_masks> ops{};
    for (unsigned i = 0; i < many_masks; ++i)
        ops[i] = &b.receive(8, wanted(i));
    for (unsigned i = many_masks; i-- > 0;)
        check_delivered(a.send(B, 8, sent(i)), *ops[i]);

    for (unsigned i = 0; i < many_masks; ++i)
        ops[i] = &send_ahead(8, sent(i));
    for (unsigned i = many_masks; i-- > 0;)
        check_delivered(*ops[i], b.receive(8, wanted(i)));
}

TEST_PAIR(a_receive_of_any_kind_takes_the_oldest_matching_message)
{
    std::array<const Op*, many_masks> sends{};
    for (const Op*& send : sends)
        send = &send_ahead(8, {.tag = 1});
    for (unsigned i = 0; i < many_masks; ++i) {
        const fi_addr_t source = i % 2 == 0 ? A : FI_ADDR_UNSPEC;
        check_delivered(*sends[i], b.receive(8, {.tag = 1, .ignore = bit(i), .source = source}));
    }
}

TEST_PAIR(a_message_is_found_behind_thousands_that_do_not_match)
{
    constexpr std::uint64_t count = 10'000;
    std::vector<const Op*> sends;
    std::vector<const Op*> receives;
    for (std::uint64_t i = 0; i < count; ++i) {
        sends.push_back(&a.inject(B, 8, {.tag = i}));
        receives.push_back(&b.receive(8, {.tag = count + i}));
    }
    for (std::uint64_t i = count; i-- > 0;) {
        check_received(b.receive(8, {.tag = i}), *sends[i]);
        check_received(*receives[i], a.inject(B, 8, {.tag = count + i}));
    }
}

TEST_PAIR(receives_can_be_cancelled_whether_or_not_a_message_has_passed_them)
{
    std::deque<Op*> posted;
    for (std::uint64_t tag = 0; tag < 9; ++tag)
        posted.push_back(&b.receive(8, {.tag = tag}));
    check_delivered(a.send(B, 8, {.tag = 4}), *posted[4]);
    for (const std::size_t tag : {3, 5, 1, 7, 8, 0}) {
        CHECK_EQ(fi_cancel(&b.rx()->fid, posted[tag]), 0);
        fails_with(FI_ECANCELED, *posted[tag]);
    }
    for (const std::uint64_t tag : {6, 2})
        check_delivered(a.send(B, 8, {.tag = tag}), *posted[tag]);
}

TEST_PAIR(a_directed_receive_waits_for_its_own_sender)
{
    Endpoint c;
    admit(c);
    for (const bool tagged : {true, false}) {
        for_each_protocol([&](std::size_t size) {
            const Op& wants_c = b.receive(size, {.source = C, .tagged = tagged});
            const Op& from_a = send_ahead(size, {.tagged = tagged});
            CHECK_EQ(check_delivered(c.send(B, size, {.tagged = tagged}), wants_c).source, C);

            const Op& from_c = test::send_ahead(c, b, B, size, {.tagged = tagged});
            check_delivered(from_c, b.receive(size, {.source = C, .tagged = tagged}));
            CHECK_EQ(check_delivered(from_a, b.receive(size, {.tagged = tagged})).source, A);
        });
    }
}

TEST_PAIR(a_directed_receive_may_be_posted_before_first_contact)
{
    Endpoint c;
    admit(c);
    const Op& receive = b.receive(8, {.source = C});
    CHECK_EQ(check_delivered(c.send(B, 8), receive).source, C);
}

TEST_PAIR(a_directed_receive_matches_a_message_that_came_before_its_sender_was_inserted)
{
    const Op& decoy = send_ahead(8);
    for_each_protocol([&](std::size_t size) {
        Endpoint stranger;
        const Op& send = test::send_ahead(stranger, b, stranger.insert(b.name()), size);
        const fi_addr_t source = b.insert(stranger.name());
        CHECK_EQ(check_delivered(send, b.receive(size, {.source = source})).source, source);
        check_delivered(b.send(source, size), stranger.receive(size));
    });
    check_delivered(decoy, b.receive(8));
}

TEST_PAIR(the_source_is_unavailable_until_the_sender_is_inserted)
{
    Endpoint stranger;
    const fi_addr_t to_b = stranger.insert(b.name());
    const auto source_of_next = [&] {
        const Op& receive = b.receive(8);
        return check_delivered(stranger.send(to_b, 8), receive).source;
    };
    CHECK_EQ(source_of_next(), FI_ADDR_NOTAVAIL);

    fi_addr_t address = b.insert(stranger.name());
    CHECK_EQ(source_of_next(), address);

    CHECK_EQ(fi_av_remove(b.av(), &address, 1, 0), 0);
    CHECK_EQ(source_of_next(), FI_ADDR_NOTAVAIL);
}

TEST_PAIR(a_reused_address_leads_to_its_new_owner)
{
    Endpoint c;
    fi_addr_t address = B;
    CHECK_EQ(fi_av_remove(a.av(), &address, 1, 0), 0);
    CHECK_EQ(a.insert(c.name()), B);

    const Op& at_old_owner = b.receive(8);
    check_delivered(a.send(B, 8), c.receive(8));
    check_pending(at_old_owner);

    const Op& directed = a.receive(8, {.source = B});
    test::send_ahead(b, a, A, 8);
    check_delivered(c.send(c.insert(a.name()), 8), directed);
}

TEST_PAIR(without_directed_recv_the_source_is_ignored, .caps = FI_MSG | FI_TAGGED)
{
    for (const bool tagged : {true, false}) {
        const Op& receive = b.receive(8, {.source = B, .tagged = tagged});
        check_delivered(a.send(B, 8, {.tagged = tagged}), receive);
    }
}

} // namespace weft::test
