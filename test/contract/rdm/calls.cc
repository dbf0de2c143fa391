// Every msg and tagged call, with and without remote CQ data.
#include "support/pair.h"

#include <rdma/fi_tagged.h>

namespace weft::test {

namespace {

constexpr std::uint64_t tag = 0xf123'4567'89ab'cdef;
constexpr std::uint64_t data = 0xfedc'ba98'7654'3210;

struct Send {
    const char* name;
    ssize_t (*call)(fid_ep* ep, const iovec& iov, Op* op);
    bool has_data = false;
    bool injects = false;
};

struct Receive {
    const char* name;
    ssize_t (*call)(fid_ep* ep, const iovec& iov, Op* op);
};

// clang-format off
#define CALL(function, ...)                                                                        \
    #function, [](fid_ep* ep, const iovec& iov, [[maybe_unused]] Op* op) {                         \
        [[maybe_unused]] const fi_msg msg{&iov, nullptr, 1, peer, op, data};                       \
        [[maybe_unused]] const fi_msg_tagged tmsg{&iov, nullptr, 1, peer, tag, 0, op, data};       \
        return function(ep, __VA_ARGS__);                                                          \
    }
// clang-format on

namespace to_b {

constexpr fi_addr_t peer = B;

constexpr Send msg_calls[] = {
    {CALL(fi_send, iov.iov_base, iov.iov_len, nullptr, peer, op)},
    {CALL(fi_sendv, &iov, nullptr, 1, peer, op)},
    {CALL(fi_sendmsg, &msg, 0)},
    {CALL(fi_sendmsg, &msg, FI_REMOTE_CQ_DATA), true},
    {CALL(fi_senddata, iov.iov_base, iov.iov_len, nullptr, data, peer, op), true},
    {CALL(fi_inject, iov.iov_base, iov.iov_len, peer), false, true},
    {CALL(fi_injectdata, iov.iov_base, iov.iov_len, data, peer), true, true},
};

constexpr Send tagged_calls[] = {
    {CALL(fi_tsend, iov.iov_base, iov.iov_len, nullptr, peer, tag, op)},
    {CALL(fi_tsendv, &iov, nullptr, 1, peer, tag, op)},
    {CALL(fi_tsendmsg, &tmsg, 0)},
    {CALL(fi_tsendmsg, &tmsg, FI_REMOTE_CQ_DATA), true},
    {CALL(fi_tsenddata, iov.iov_base, iov.iov_len, nullptr, data, peer, tag, op), true},
    {CALL(fi_tinject, iov.iov_base, iov.iov_len, peer, tag), false, true},
    {CALL(fi_tinjectdata, iov.iov_base, iov.iov_len, data, peer, tag), true, true},
};

} // namespace to_b

namespace from_a {

constexpr fi_addr_t peer = A;

constexpr Receive msg_calls[] = {
    {CALL(fi_recv, iov.iov_base, iov.iov_len, nullptr, peer, op)},
    {CALL(fi_recvv, &iov, nullptr, 1, peer, op)},
    {CALL(fi_recvmsg, &msg, 0)},
};

constexpr Receive tagged_calls[] = {
    {CALL(fi_trecv, iov.iov_base, iov.iov_len, nullptr, peer, tag, 0, op)},
    {CALL(fi_trecvv, &iov, nullptr, 1, peer, tag, 0, op)},
    {CALL(fi_trecvmsg, &tmsg, 0)},
};

} // namespace from_a

void check_calls(Pair& pair, std::uint64_t kind, const Send& sender, const Receive& receiver,
                 Arrival arrival, std::size_t size)
{
    const Note send_note{"send", sender.name};
    const Note receive_note{"receive", receiver.name};
    Op& send = pair.a.outgoing(size);
    Op& receive = pair.b.incoming(size + 10);
    const auto start_send = [&] {
        post([&] { return sender.call(pair.a.ep(), {send.data(), size}, &send); });
        if (sender.injects)
            send.scribble();
    };
    const auto start_receive = [&] {
        CHECK_EQ(receiver.call(pair.b.rx(), {receive.data(), receive.size()}, &receive), 0);
    };
    arrange(arrival, pair.b, start_send, start_receive);

    const Completion& entry = check_received(receive, send);
    CHECK_EQ(entry.flags, FI_RECV | kind | (sender.has_data ? FI_REMOTE_CQ_DATA : 0));
    CHECK_EQ(entry.source, A);
    if (sender.has_data)
        CHECK_EQ(entry.data, data);
    if (kind == FI_TAGGED)
        CHECK_EQ(entry.tag, tag);
    if (!sender.injects)
        CHECK_EQ(succeeds(send).flags, FI_SEND | kind);
}

void check_all(Pair& pair, std::uint64_t kind, std::span<const Send> senders,
               std::span<const Receive> receivers)
{
    for_each_path([&](Arrival arrival, std::size_t size) {
        for (const Send& sender : senders)
            for (const Receive& receiver : receivers)
                if (!sender.injects || size <= inject_size)
                    check_calls(pair, kind, sender, receiver, arrival, size);
        pair.a.forget_done();
        pair.b.forget_done();
    });
}

} // namespace

TEST_PAIR(every_msg_send_meets_every_msg_receive)
{
    check_all(*this, FI_MSG, to_b::msg_calls, from_a::msg_calls);
}

TEST_PAIR(every_tagged_send_meets_every_tagged_receive)
{
    check_all(*this, FI_TAGGED, to_b::tagged_calls, from_a::tagged_calls);
}

TEST_PAIR(cq_data_of_zero_is_still_flagged)
{
    const Transfer transfer = start(Arrival::expected, 8, 8, {.data = 0});
    const Completion& entry = check_delivered(transfer.send, transfer.receive);
    CHECK(entry.flags & FI_REMOTE_CQ_DATA);
    CHECK_EQ(entry.data, 0);
}

TEST_PAIR(the_inject_flag_frees_the_buffer_at_once_and_still_completes)
{
    for (const std::uint64_t level : {0ULL, FI_DELIVERY_COMPLETE, FI_MATCH_COMPLETE}) {
        const Note note{"level", level};
        Op& send = a.send(B, inject_size, {.flags = FI_INJECT | level});
        send.scribble();
        check_delivered(send, b.receive(inject_size));
    }
}

TEST_PAIR(injects_survive_a_full_queue_in_order)
{
    constexpr std::size_t count = 20'000; // More bytes than a ring or a socket holds.
    std::vector<const Op*> sends;
    sends.reserve(count);
    for (std::size_t i = 0; i < count; ++i)
        sends.push_back(&a.inject(B, inject_size - i % 9));
    for (const Op* send : sends)
        check_received(b.receive(inject_size), *send);
}

TEST_PAIR(a_burst_marked_with_more_is_delivered_even_if_nothing_follows)
{
    std::vector<Transfer> burst;
    burst.reserve(50);
    for (std::size_t size = 0; size < 50; ++size)
        burst.push_back(start(Arrival::expected, size, size, {.flags = FI_MORE}));
    for (const Transfer& transfer : burst)
        check_delivered(transfer.send, transfer.receive);
}

} // namespace weft::test
