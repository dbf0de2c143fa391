// Peek, claim, discard and cancel.
#include "support/pair.h"

namespace weft::test {

namespace {

constexpr Envelope message{.tag = 0x1234, .data = 99};

Op& peek(Endpoint& endpoint, std::uint64_t flags = 0)
{
    return endpoint.receive(0, {.tag = 0x1200, .ignore = 0xff, .flags = FI_PEEK | flags});
}

// Neither the tag nor the source fits the message: only the context finds it.
Op& redeem(const Endpoint& endpoint, Op& claim, std::size_t capacity, std::uint64_t flags = 0)
{
    claim.reuse(capacity);
    endpoint.start_receive(claim, {.source = B, .flags = FI_CLAIM | flags});
    return claim;
}

void check_describes(const Completion& entry, std::size_t size)
{
    CHECK_EQ(entry.len, size);
    CHECK_EQ(entry.tag, message.tag);
    CHECK_EQ(entry.data, *message.data);
    CHECK_EQ(entry.source, A);
    constexpr std::uint64_t flags = FI_RECV | FI_TAGGED | FI_REMOTE_CQ_DATA;
    CHECK_EQ(entry.flags & flags, flags);
}

void cancel(const Endpoint& endpoint, Op& op)
{
    CHECK_EQ(fi_cancel(&endpoint.rx()->fid, &op), 0);
}

} // namespace

TEST_PAIR(a_peek_that_finds_nothing_fails_and_does_not_stay_posted)
{
    send_ahead(8, {.tag = 0x4321});
    for (const std::uint64_t flags : {0ULL, FI_CLAIM, FI_DISCARD})
        fails_with(FI_ENOMSG, peek(b, flags));
    const Op& later = send_ahead(8, message);
    check_delivered(later, b.receive(8, {.tag = message.tag}));
}

TEST_PAIR(a_peek_describes_the_oldest_message_and_leaves_it)
{
    for_each_protocol([&](std::size_t size) {
        const Op& first = send_ahead(size, message);
        const Op& second = send_ahead(1, message);
        check_describes(succeeds(peek(b)), size);
        check_describes(succeeds(peek(b)), size);
        check_delivered(first, b.receive(size, {.tag = message.tag}));
        check_delivered(second, b.receive(size, {.tag = message.tag}));
    });
}

TEST_PAIR(a_peek_heeds_its_source)
{
    send_ahead(8, message);
    fails_with(FI_ENOMSG, b.receive(0, {.tag = message.tag, .source = B, .flags = FI_PEEK}));
    check_describes(succeeds(b.receive(0, {.tag = message.tag, .source = A, .flags = FI_PEEK})), 8);
}

TEST_PAIR(a_claimed_message_goes_only_to_its_claim)
{
    for_each_protocol([&](std::size_t size) {
        const Op& claimed = send_ahead(size, message);
        Op& claim = peek(b, FI_CLAIM);
        check_describes(succeeds(claim), size);

        fails_with(FI_ENOMSG, peek(b));
        const Op& rival = b.receive(size, {.ignore = any_tag});
        check_delivered(a.send(B, size, message), rival);

        check_describes(check_delivered(claimed, redeem(b, claim, size + 1)), size);
    });
}

TEST_PAIR(claims_are_redeemed_in_any_order)
{
    std::vector<Transfer> claims;
    for_each_protocol([&](std::size_t size) {
        claims.push_back({send_ahead(size, message), peek(b, FI_CLAIM)});
        succeeds(claims.back().receive);
    });
    for (const std::size_t i : {1, 2, 0})
        check_delivered(claims[i].send, redeem(b, claims[i].receive, claims[i].send.size()));
}

// The largest eager message may still be on its way when its header is found.
TEST_PAIR(a_message_can_be_claimed_as_soon_as_it_shows)
{
    const std::size_t size = current_link().eager_max;
    const Op& send = a.send(B, size, message);
    Op* claim = nullptr;
    wait_until([&] { return finishes(*(claim = &peek(b, FI_CLAIM))).err != FI_ENOMSG; });
    check_delivered(send, redeem(b, *claim, size));
}

TEST_PAIR(a_claim_into_a_short_buffer_is_truncated)
{
    for_each_protocol([&](std::size_t size) {
        const Op& send = send_ahead(size, message);
        Op& claim = peek(b, FI_CLAIM);
        succeeds(claim);
        CHECK_EQ(fails_with(FI_ETRUNC, redeem(b, claim, 10)).olen, size - 10);
        check_pattern(claim.buffer, send.seed);
        succeeds(send);
    });
}

TEST_PAIR(a_peek_with_discard_drops_one_message_and_completes_its_send)
{
    for_each_protocol([&](std::size_t size) {
        const Op& dropped = send_ahead(size, message);
        const Op& kept = send_ahead(size, message);
        check_describes(succeeds(peek(b, FI_DISCARD)), size);
        succeeds(dropped);
        check_delivered(kept, b.receive(size, {.tag = message.tag}));
    });
}

TEST_PAIR(a_claim_with_discard_drops_the_message_and_leaves_the_buffer)
{
    for_each_protocol([&](std::size_t size) {
        const Op& dropped = send_ahead(size, message);
        Op& claim = peek(b, FI_CLAIM);
        succeeds(claim);
        check_describes(succeeds(redeem(b, claim, size, FI_DISCARD)), size);
        check_blank(claim.buffer);
        succeeds(dropped);
        fails_with(FI_ENOMSG, peek(b));
    });
}

TEST_PAIR(a_cancelled_receive_fails_and_its_neighbours_keep_their_order)
{
    for (const Envelope& wanted :
         {Envelope{}, untagged, Envelope{.ignore = any_tag}, Envelope{.source = A}}) {
        const Op& first = b.receive(8, wanted);
        Op& second = b.receive(8, wanted);
        const Op& third = b.receive(8, wanted);
        cancel(b, second);
        CHECK(fails_with(FI_ECANCELED, second).flags & FI_RECV);
        check_delivered(a.send(B, 8, {.tagged = wanted.tagged}), first);
        check_delivered(a.send(B, 8, {.tagged = wanted.tagged}), third);
        check_blank(second.buffer);
    }
}

TEST_PAIR(receives_of_many_kinds_can_be_cancelled)
{
    std::vector<Op*> receives;
    receives.reserve(24);
    for (std::uint64_t mask = 0; mask < 24; ++mask)
        receives.push_back(&b.receive(8, {.ignore = mask}));
    for (Op* receive : receives) {
        cancel(b, *receive);
        fails_with(FI_ECANCELED, *receive);
    }
    const Op& later = send_ahead(8);
    check_delivered(later, b.receive(8));
}

TEST_PAIR(cancel_does_nothing_to_a_matched_receive_or_a_send)
{
    for_each_protocol([&](std::size_t size) {
        Op& send = send_ahead(size);
        cancel(a, send);
        Op& receive = b.receive(size);
        cancel(b, receive);
        check_delivered(send, receive);
        cancel(b, receive);
        settle(); // A second entry would fail the poll.
    });
}

} // namespace weft::test
