// What a send's completion means at each level.
#include "support/pair.h"

#include <rdma/fi_tagged.h>

namespace weft::test {

TEST_PAIR(an_eager_send_completes_with_no_receive_and_frees_its_buffer)
{
    for (const std::uint64_t level :
         {0ULL, FI_INJECT_COMPLETE, FI_TRANSMIT_COMPLETE, FI_DELIVERY_COMPLETE}) {
        const Note note{"level", level};
        for (const std::size_t size : {inject_sized, eager_sized, current_link().eager_max}) {
            Op& send = a.send(B, size, {.flags = level});
            succeeds(send);
            send.scribble();
            check_received(b.receive(size), send);
        }
    }
}

TEST_PAIR(a_rendezvous_send_completes_after_its_match_and_frees_its_buffer)
{
    Op& send = send_ahead(rendezvous_sized());
    check_pending(send);
    const Op& receive = b.receive(send.size());
    succeeds(send);
    send.scribble();
    check_received(receive, send);
}

TEST_PAIR(at_transmit_or_delivery_complete_the_payload_is_in_the_posted_buffer)
{
    b.detach(); // It must not run between the completion and the check.
    for (const std::uint64_t level : {FI_TRANSMIT_COMPLETE, FI_DELIVERY_COMPLETE}) {
        for_each_protocol([&](std::size_t size) {
            const Transfer transfer = start(Arrival::expected, size, size, {.flags = level});
            wait_until([&] {
                if (!transfer.send.done())
                    b.poll();
                return transfer.send.done();
            });
            succeeds(transfer.send);
            check_pattern(transfer.receive.buffer, transfer.send.seed);
        });
    }
}

TEST_ON_EACH_LINK(a_stopped_receiver_holds_back_every_level_but_inject_complete)
{
    constexpr std::array levels{FI_INJECT_COMPLETE, FI_TRANSMIT_COMPLETE, FI_DELIVERY_COMPLETE,
                                FI_MATCH_COMPLETE};
    Process receiver{[&](const Channel& parent) {
        Endpoint endpoint;
        connect(endpoint, parent);
        parent.signal();
        for (const std::uint64_t level : levels)
            check_received(endpoint.receive(8), 8, level);
    }};
    Endpoint endpoint;
    const fi_addr_t peer = connect(endpoint, receiver);
    receiver.await();
    receiver.stop();

    std::vector<const Op*> held;
    for (const std::uint64_t level : levels) {
        const Note note{"level", level};
        const Op& send = endpoint.send(peer, 8, {.flags = level, .seed = level});
        if (level == FI_INJECT_COMPLETE)
            succeeds(send);
        else
            check_pending(*held.emplace_back(&send));
    }
    receiver.resume();
    for (const Op* send : held)
        succeeds(*send);
    receiver.join();
}

TEST_PAIR(match_complete_waits_for_a_receive_and_a_peek_is_not_one)
{
    for_each_protocol([&](std::size_t size) {
        const Op& send = send_ahead(size, {.flags = FI_MATCH_COMPLETE});
        succeeds(b.receive(0, {.flags = FI_PEEK}));
        check_pending(send);
        check_delivered(send, b.receive(size));
    });
}

TEST_PAIR(match_complete_is_met_by_a_discard)
{
    for_each_protocol([&](std::size_t size) {
        const Op& send = send_ahead(size, {.flags = FI_MATCH_COMPLETE});
        succeeds(b.receive(0, {.flags = FI_PEEK | FI_DISCARD}));
        succeeds(send);
    });
}

TEST_PAIR(match_complete_follows_the_order_of_matching)
{
    const Op& first = send_ahead(8, {.tag = 1, .flags = FI_MATCH_COMPLETE});
    const Op& second = send_ahead(8, {.tag = 2, .flags = FI_MATCH_COMPLETE});
    check_delivered(second, b.receive(8, {.tag = 2}));
    check_pending(first);
    check_delivered(first, b.receive(8, {.tag = 1}));
}

TEST_PAIR(match_complete_holds_for_a_send_to_self)
{
    const Op& send = a.send(A, 8, {.flags = FI_MATCH_COMPLETE});
    check_pending(send);
    check_delivered(send, a.receive(8));
}

TEST_PAIR(calls_without_flags_take_their_level_from_op_flags, .tx_op_flags = FI_MATCH_COMPLETE)
{
    Op& send = a.outgoing(8);
    post([&] { return fi_tsend(a.ep(), send.data(), send.size(), nullptr, B, 0, &send); });
    check_pending(send);
    succeeds(a.send(B, 8, {.tag = 1})); // fi_tsendmsg has flags of its own.
    check_delivered(send, b.receive(8));
}

TEST_PAIR(a_small_buffer_is_free_at_once_even_if_its_send_waits_for_the_match)
{
    Op& send = a.send(B, inject_sized, {.flags = FI_MATCH_COMPLETE});
    send.scribble();
    check_delivered(send, b.receive(inject_sized));
}

} // namespace weft::test
