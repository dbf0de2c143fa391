// Messages longer than their buffers.
#include "support/pair.h"

#include <rdma/fi_tagged.h>

namespace weft::test {

TEST_PAIR(a_truncated_message_fills_its_buffer_and_reports_the_rest)
{
    constexpr std::size_t guard = 64;
    for_each_path([&](Arrival arrival, std::size_t size) {
        for (const std::size_t capacity : {std::size_t{0}, std::size_t{1}, size / 2, size - 1}) {
            const Note note{"capacity", capacity};
            Op& send = a.outgoing(size);
            Op& receive = b.incoming(capacity + guard);
            const auto start_send = [&] { a.start_send(send, B, {.tag = 3, .data = 4}); };
            const auto start_receive = [&] {
                CHECK_EQ(fi_trecv(b.rx(), receive.data(), capacity, nullptr, A, 0, 7, &receive), 0);
            };
            arrange(arrival, b, start_send, start_receive);

            const Completion& entry = fails_with(FI_ETRUNC, receive);
            CHECK_EQ(entry.len, capacity);
            CHECK_EQ(entry.olen, size - capacity);
            CHECK_EQ(entry.tag, 3);
            CHECK_EQ(entry.data, 4);
            CHECK_EQ(entry.flags, FI_RECV | FI_TAGGED | FI_REMOTE_CQ_DATA);
            succeeds(send);
            check_round_trip();
            check_pattern(ByteView{receive.buffer}.first(capacity), send.seed);
            check_blank(ByteView{receive.buffer}.last(guard));
        }
    });
}

TEST_PAIR(the_message_right_behind_a_truncated_one_is_whole)
{
    for_each_protocol([&](std::size_t size) {
        const Transfer cut = start(Arrival::expected, size, 4, untagged, untagged);
        const Transfer whole = start(Arrival::expected, size, size, untagged, untagged);
        CHECK_EQ(fails_with(FI_ETRUNC, cut.receive).flags, FI_RECV | FI_MSG);
        check_pattern(cut.receive.buffer, cut.send.seed);
        check_delivered(whole.send, whole.receive);
    });
}

TEST_PAIR(a_send_to_self_is_truncated_like_any_other)
{
    for_each_protocol([&](std::size_t size) {
        const Op& receive = a.receive(size - 1);
        const Op& send = a.send(A, size);
        CHECK_EQ(fails_with(FI_ETRUNC, receive).olen, 1);
        check_pattern(receive.buffer, send.seed);
        succeeds(send);
    });
}

} // namespace weft::test
