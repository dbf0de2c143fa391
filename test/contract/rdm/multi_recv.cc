// FI_MULTI_RECV: many messages packed into one buffer.
#include "support/pair.h"

namespace weft::test {

namespace {

constexpr Envelope multi{.flags = FI_MULTI_RECV, .tagged = false};
constexpr std::size_t default_minimum = 64;

using Sends = std::vector<const Op*>;

Sends send_all(Pair& pair, Arrival arrival, const std::vector<std::size_t>& sizes)
{
    Sends sends;
    for (const std::size_t size : sizes)
        sends.push_back(arrival == Arrival::expected ? &pair.a.send(B, size, untagged)
                                                     : &pair.send_ahead(size, untagged));
    return sends;
}

void check_contents(const Op& buffer, const Sends& sends)
{
    ByteView rest{buffer.buffer};
    for (const Op* send : sends) {
        succeeds(*send);
        check_pattern(rest.first(send->size()), send->seed);
        rest = rest.subspan(send->size());
    }
    check_blank(rest);
}

// The buffer was released holding these messages, with an entry for each, in any order.
void check_packed(const Op& buffer, const Sends& sends)
{
    succeeds(buffer);
    check_contents(buffer, sends);
    CHECK_EQ(buffer.entries.size(), sends.size());
    const std::uint8_t* start = buffer.buffer.data();
    for (const Op* send : sends) {
        int found = 0;
        for (const Completion& entry : buffer.entries) {
            CHECK_EQ(entry.flags & ~FI_MULTI_RECV, FI_RECV | FI_MSG);
            found += entry.buf == start && entry.len == send->size() && entry.source == A ? 1 : 0;
        }
        CHECK_EQ(found, 1);
        start += send->size();
    }
}

void check_sizes_pack(Pair& pair, const std::vector<std::size_t>& sizes)
{
    std::size_t capacity = default_minimum - 1;
    for (const std::size_t size : sizes)
        capacity += size;
    for_each_arrival([&](Arrival arrival) {
        Op& buffer = pair.b.incoming(capacity);
        Sends sends;
        arrange(
            arrival, pair.b, [&] { sends = send_all(pair, arrival, sizes); },
            [&] { pair.b.start_receive(buffer, multi); });
        check_packed(buffer, sends);
    });
}

void set_minimum(const Endpoint& endpoint, std::size_t bytes)
{
    CHECK_EQ(fi_setopt(&endpoint.rx()->fid, FI_OPT_ENDPOINT, FI_OPT_MIN_MULTI_RECV, &bytes,
                       sizeof bytes),
             0);
}

} // namespace

TEST_PAIR(small_messages_are_packed_with_no_padding)
{
    check_sizes_pack(*this, {1, 0, 7, 255, 3, 1000, 1});
}

TEST_PAIR(large_messages_are_packed_too)
{
    check_sizes_pack(*this, {rendezvous_sized(), 5, eager_sized, rendezvous_sized()});
}

// The last message finishes first. An entry after the release would fail the poll.
TEST_PAIR(the_release_waits_for_a_slow_message_earlier_in_the_buffer)
{
    check_sizes_pack(*this, {8 * MiB, 1});
}

TEST_PAIR(a_buffer_stays_posted_while_exactly_the_minimum_is_left)
{
    const Op& buffer = b.receive(100 + default_minimum, multi);
    const Op& first = a.send(B, 100, untagged);
    wait_until([&] { return !buffer.entries.empty(); });
    check_pending(buffer);
    check_packed(buffer, {&first, &a.send(B, 1, untagged)});
}

TEST_PAIR(the_minimum_can_be_read_and_set_after_enable)
{
    const auto minimum = [&] {
        std::size_t bytes = 0;
        std::size_t length = sizeof bytes;
        CHECK_EQ(fi_getopt(&b.rx()->fid, FI_OPT_ENDPOINT, FI_OPT_MIN_MULTI_RECV, &bytes, &length),
                 0);
        return bytes;
    };
    CHECK_EQ(minimum(), default_minimum);
    set_minimum(b, 16 * KiB);
    CHECK_EQ(minimum(), 16 * KiB);

    const Op& buffer = b.receive(17 * KiB, multi);
    check_packed(buffer, send_all(*this, Arrival::expected, {KiB, 1}));
}

TEST_PAIR(with_no_minimum_a_buffer_is_released_when_full)
{
    set_minimum(b, 0);
    const Op& buffer = b.receive(30, multi);
    check_packed(buffer, send_all(*this, Arrival::expected, {10, 19, 1}));
}

TEST_PAIR(messages_spill_from_one_buffer_into_the_next)
{
    for_each_arrival([&](Arrival arrival) {
        Op& first = b.incoming(200);
        Op& second = b.incoming(200);
        Op& plain = b.incoming(200);
        Sends sends;
        const auto start_sends = [&] { sends = send_all(*this, arrival, {90, 91, 92, 93, 94}); };
        arrange(arrival, b, start_sends, [&] {
            b.start_receive(first, multi);
            b.start_receive(second, multi);
            b.start_receive(plain, untagged);
        });
        check_packed(first, {sends[0], sends[1]});
        check_packed(second, {sends[2], sends[3]});
        check_delivered(*sends[4], plain);
    });
}

TEST_PAIR(a_buffer_takes_queued_messages_and_then_new_ones)
{
    const Op& queued = send_ahead(100, untagged);
    const Op& buffer = b.receive(200, multi);
    check_packed(buffer, {&queued, &a.send(B, 100, untagged)});
}

TEST_PAIR(a_message_that_does_not_fit_the_rest_releases_the_buffer_and_goes_to_the_next)
{
    for_each_path([&](Arrival arrival, std::size_t size) {
        Op& first = b.incoming(10 + 80);
        Op& second = b.incoming(size);
        Sends sends;
        const auto start_sends = [&] { sends = send_all(*this, arrival, {10, size}); };
        arrange(arrival, b, start_sends, [&] {
            b.start_receive(first, multi);
            b.start_receive(second, multi);
        });
        check_packed(second, {sends[1]});
        check_contents(first, {sends[0]});
        CHECK_EQ(succeeds(first).flags, FI_MULTI_RECV);
        CHECK_EQ(first.entries.size(), 2);
    });
}

TEST_PAIR(a_buffer_that_makes_way_is_released_only_after_its_last_message)
{
    const Op& first = b.receive(8 * MiB + 80, multi);
    const Op& second = b.receive(100, multi);
    const Sends sends = send_all(*this, Arrival::expected, {8 * MiB, 100});
    check_packed(first, {sends[0]});
    check_packed(second, {sends[1]});
}

TEST_PAIR(only_a_message_that_is_longer_than_a_whole_buffer_is_truncated)
{
    for_each_protocol([&](std::size_t size) {
        const Op& buffer = b.receive(80, multi);
        const Op& send = a.send(B, size, untagged);
        const Completion& entry = fails_with(FI_ETRUNC, buffer);
        CHECK_EQ(entry.len, 80);
        CHECK_EQ(entry.olen, size - 80);
        check_pattern(buffer.buffer, send.seed);
    });
}

TEST_PAIR(a_partly_filled_buffer_can_be_cancelled)
{
    Op& buffer = b.receive(1000, multi);
    const Op& stored = a.send(B, 100, untagged);
    wait_until([&] { return !buffer.entries.empty(); });
    CHECK_EQ(fi_cancel(&b.rx()->fid, &buffer), 0);
    fails_with(FI_ECANCELED, buffer);
    const Op& later = send_ahead(8, untagged);
    check_delivered(later, b.receive(8, untagged));
    check_contents(buffer, {&stored});
}

TEST_PAIR(op_flags_make_a_plain_receive_a_multi_receive, .rx_op_flags = FI_MULTI_RECV)
{
    Op& buffer = b.incoming(200);
    buffer.multi_receive = true;
    CHECK_EQ(fi_recv(b.rx(), buffer.data(), buffer.size(), nullptr, FI_ADDR_UNSPEC, &buffer), 0);
    check_packed(buffer, send_all(*this, Arrival::expected, {100, 99}));
}

TEST_PAIR(a_selective_buffer_that_asks_reports_every_message, .selective = true)
{
    check_sizes_pack(*this, {10, rendezvous_sized(), 20});
}

// Otherwise the application could never have its buffer back.
TEST_PAIR(a_selective_buffer_that_does_not_ask_reports_only_its_release, .selective = true)
{
    const Op& buffer = b.receive(300, {.flags = FI_MULTI_RECV, .silent = true, .tagged = false});
    const Sends sends = send_all(*this, Arrival::expected, {100, 100, 100});
    succeeds(buffer);
    CHECK_EQ(buffer.entries.size(), 1);
    check_contents(buffer, sends);
}

} // namespace weft::test
