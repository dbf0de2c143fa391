// FI_TRIGGER: operations that wait for a counter.
#include "support/counting.h"

namespace weft::test {

namespace {

void set_op_flags(const Endpoint& endpoint, std::uint64_t flags)
{
    fid_ep* handle = flags & FI_RECV ? endpoint.rx() : endpoint.ep();
    CHECK_EQ(fi_control(&handle->fid, FI_SETOPSFLAG, &flags), 0);
}

} // namespace

TEST_PAIR(a_triggered_send_reads_its_buffer_when_it_fires_unless_it_is_injected,
          .caps = one_sided_caps, .counted = FI_SEND)
{
    Triggering triggering{a};
    const When when{triggering.open_counter(), 2};
    std::vector<Transfer> transfers;
    for_each_protocol([&](std::size_t size) {
        Op& send = a.outgoing(size);
        send.scribble();
        CHECK_EQ(triggering.try_send(send, B, triggering.context(send, when)), 0);
        send.scribble(); // Back to its pattern.
        transfers.push_back({send, b.receive(size)});
    });
    transfers.push_back({triggering.send(when, B, 8, {.flags = FI_INJECT}), b.receive(8)});
    transfers.back().send.scribble();

    fi_cntr_add(when.counter, 1);
    fi_cntr_adderr(when.counter, 5);
    check_pending(transfers.front().receive);
    check_counts(a.counter(FI_SEND), 1);
    fi_cntr_add(when.counter, 1);
    for (const Transfer& transfer : transfers) {
        check_delivered(transfer.send, transfer.receive);
        CHECK_EQ(transfer.send.entries.back().flags, FI_SEND | FI_TAGGED);
    }
    check_counts(a.counter(FI_SEND), 5);
}

TEST_PAIR(a_triggered_receive_matches_nothing_until_it_fires, .caps = one_sided_caps)
{
    need_triggered_receives();
    Triggering triggering{b};
    fid_cntr* counter = triggering.open_counter();
    std::size_t threshold = 0;
    for_each_protocol([&](std::size_t size) {
        const Op& elsewhere = triggering.receive({counter, ++threshold}, size, {.source = B});
        const Op& receive = triggering.receive({counter, threshold}, size, {.source = A});
        const Op& send = send_ahead(size);
        fi_cntr_set(counter, threshold);
        check_delivered(send, receive);
        CHECK(!elsewhere.done());
    });
}

TEST_PAIR(op_flags_make_every_kind_of_call_triggered, .caps = one_sided_caps)
{
    need_triggered_receives();
    const Window window{b, B, 32};
    const std::uint64_t key = window.at().key;
    Triggering triggering{a};
    const When when{triggering.open_counter(), 1};
    set_op_flags(a, FI_TRANSMIT | FI_TRIGGER);
    set_op_flags(a, FI_RECV | FI_TRIGGER);
    std::vector<Op*> ops;
    const auto start_with = [&](auto call) {
        Op& op = *ops.emplace_back(&a.incoming(8));
        CHECK_EQ(call(op.data(), triggering.context(op, when)), 0);
    };
    std::uint64_t value = 0;
    std::uint64_t expected = 0;
    fid_ep* ep = a.ep();
    fid_ep* rx = a.rx();
    start_with([&](void* to, void* context) { return fi_recv(rx, to, 8, nullptr, B, context); });
    start_with(
        [&](void* to, void* context) { return fi_trecv(rx, to, 8, nullptr, B, 0, 0, context); });
    start_with([&](void*, void* context) { return fi_send(ep, &value, 8, nullptr, B, context); });
    start_with(
        [&](void*, void* context) { return fi_write(ep, &value, 8, nullptr, B, 0, key, context); });
    start_with([&](void*, void* context) {
        return fi_atomic(ep, &value, 1, nullptr, B, 0, key, FI_UINT64, FI_SUM, context);
    });
    start_with([&](void* to, void* context) {
        return fi_fetch_atomic(ep, &value, 1, nullptr, to, nullptr, B, 0, key, FI_UINT64, FI_SUM,
                               context);
    });
    start_with(
        [&](void* to, void* context) { return fi_read(ep, to, 8, nullptr, B, 0, key, context); });
    start_with([&](void* to, void* context) {
        return fi_compare_atomic(ep, &value, 1, nullptr, &expected, nullptr, to, nullptr, B, 0, key,
                                 FI_UINT64, FI_CSWAP, context);
    });
    Op& receive = b.receive(8, untagged);
    const std::array sends{&b.send(A, 8, untagged), &b.send(A, 8)};
    check_received(b.receive(8), a.inject(B, 8)); // Has no context, so it cannot wait.
    check_pending(receive);
    for (const Op* op : ops)
        CHECK(!op->done());
    check_blank(window.bytes());

    value = 7;
    expected = 21;
    fi_cntr_add(when.counter, 1);
    for (const Op* op : ops)
        succeeds(*op);
    check_received(*ops[0], *sends[0]);
    check_received(*ops[1], *sends[1]);
    succeeds(receive);
    CHECK_EQ(cell_of(receive.buffer), 7);
    CHECK_EQ(cell_of(ops[5]->buffer), 14);
    CHECK_EQ(cell_of(ops[6]->buffer), 21);
    CHECK_EQ(cell_of(ops[7]->buffer), 21);
    CHECK_EQ(cell_of(window.bytes()), 7);
}

TEST_PAIR(triggers_fire_by_threshold_then_by_submission_and_at_once_if_it_is_reached,
          .caps = one_sided_caps)
{
    Triggering triggering{a};
    fid_cntr* counter = triggering.open_counter();
    std::multimap<std::size_t, const Op*> in_order;
    for (const std::size_t threshold : {3, 1, 9, 2, 3, 1, 0, 2, 3})
        in_order.emplace(threshold, &triggering.send({counter, threshold}, B, 8));
    const Op& last = *in_order.extract(9).mapped();
    fi_cntr_add(counter, 8);
    in_order.emplace(8, &triggering.send({counter, 1}, B, 8));
    for (const auto& [threshold, send] : in_order)
        check_delivered(*send, b.receive(8));

    fi_cntr_set(counter, 0);
    const Op& after_reset = triggering.send({counter, 8}, B, 8);
    const Op& receive = b.receive(8);
    fi_cntr_add(counter, 7);
    check_pending(receive);
    fi_cntr_add(counter, 2);
    check_delivered(after_reset, receive);
    check_delivered(last, b.receive(8));
}

TEST_PAIR(a_waiting_trigger_can_be_cancelled_and_a_fired_receive_too, .caps = one_sided_caps,
          .counted = FI_SEND | FI_RECV | FI_WRITE)
{
    need_triggered_receives();
    const Window window{b, B, 8};
    Triggering triggering{a};
    fid_cntr* counter = triggering.open_counter();
    const auto cancel = [&](fid_ep* handle, std::size_t threshold, auto call) {
        Op& op = a.outgoing(8);
        void* context = triggering.context(op, {counter, threshold});
        CHECK_EQ(call(op, context), 0);
        CHECK_EQ(fi_cancel(&handle->fid, context), 0);
        return fails_with(FI_ECANCELED, op).flags;
    };
    const auto send = [&](Op& op, void* context) { return triggering.try_send(op, B, context); };
    const auto receive = [&](Op& op, void* context) {
        return triggering.try_receive(op, B, context);
    };
    const auto write = [&](Op& op, void* context) {
        return fi_write(a.ep(), op.data(), 8, nullptr, B, 0, window.at().key, context);
    };
    set_op_flags(a, FI_TRANSMIT | FI_TRIGGER);
    const Op& kept = triggering.send({counter, 2}, B, 8);
    CHECK_EQ(cancel(a.ep(), 1, send), FI_SEND | FI_TAGGED);
    CHECK_EQ(cancel(a.ep(), 1, write), FI_WRITE | FI_RMA);
    CHECK_EQ(cancel(a.rx(), 1, receive), FI_RECV | FI_TAGGED);
    CHECK_EQ(cancel(a.rx(), 0, receive), FI_RECV | FI_TAGGED);

    fi_cntr_add(counter, 2);
    check_delivered(kept, b.receive(8));
    check_blank(window.bytes());
    check_counts(a.counter(FI_SEND), 2, 1);
    check_counts(a.counter(FI_RECV), 1, 2);
    check_counts(a.counter(FI_WRITE), 0, 1);
}

TEST_PAIR(a_trigger_keeps_its_counter_open_until_its_endpoint_closes, .caps = one_sided_caps)
{
    need_triggered_receives();
    Triggering triggering{a};
    fid_cntr* counter = triggering.open_counter();
    const Op& send = triggering.send({counter, 1}, B, 8);
    triggering.receive({counter, 2}, 8);
    CHECK_EQ(fi_close(&counter->fid), -FI_EBUSY);
    a.close();
    fi_cntr_add(counter, 1);
    check_pending(b.receive(8));
    CHECK(!send.done());
}

TEST_PAIR(a_trigger_fails_if_its_peer_has_closed_by_then, .caps = one_sided_caps)
{
    Triggering triggering{a};
    const When when{triggering.open_counter(), 1};
    const Op& send = triggering.send(when, B, 8);
    b.close();
    check_pending(send);
    fi_cntr_add(when.counter, 1);
    fails_with(FI_ESHUTDOWN, send);
}

TEST_ON_EACH_LINK(triggers_that_fire_into_a_full_queue_wait_their_turn)
{
    constexpr std::size_t count = 1500; // More than may wait behind a fence.
    Process receiver{[](const Channel& parent) {
        Endpoint endpoint;
        connect(endpoint, parent);
        parent.signal();
        for (std::size_t i = 0; i < count; ++i)
            check_received(endpoint.receive(8), 8, i);
    }};
    Endpoint endpoint{{.caps = one_sided_caps}};
    const fi_addr_t peer = connect(endpoint, receiver);
    Triggering triggering{endpoint};
    const When when{triggering.open_counter(), 1};
    receiver.await();
    receiver.stop();

    const Bytes filler(inject_size);
    ssize_t result = 0;
    while (result == 0)
        result = fi_inject(endpoint.ep(), filler.data(), filler.size(), peer);
    CHECK_EQ(result, -FI_EAGAIN);
    std::vector<Op*> sends;
    for (std::size_t i = 0; i < count; ++i) {
        Op& send = *sends.emplace_back(&endpoint.outgoing(8, i));
        CHECK_EQ(triggering.try_send(send, peer, triggering.context(send, when)), 0);
    }
    fi_cntr_add(when.counter, 1);
    receiver.resume();
    for (const Op* send : sends)
        succeeds(*send);
    receiver.join();
}

TEST_PAIR(a_relay_of_triggers_runs_while_its_application_makes_no_call, .caps = one_sided_caps,
          .counted = FI_RECV)
{
    Triggering triggering{b};
    triggering.detach();
    Op& relayed = b.receive(rendezvous_sized());
    Op& onward = b.outgoing(0);
    void* context = triggering.context(onward, {b.counter(FI_RECV), 2});
    CHECK_EQ(triggering.try_send(relayed, A, context), 0);
    check_delivered(a.send(B, relayed.size()), a.receive(relayed.size()));
}

TEST_PAIR(bad_triggers_are_refused, .caps = one_sided_caps)
{
    need_triggered_receives();
    Triggering triggering{a};
    fid_cntr* counter = triggering.open_counter();
    Op& op = a.outgoing(inject_size + 1);
    fi_triggered_context* good = triggering.context(op, {counter, 0});
    const auto send = [&](void* context) { return triggering.try_send(op, B, context); };
    CHECK_EQ(send(nullptr), -FI_EINVAL);
    CHECK_EQ(send(triggering.context(op, {nullptr, 0})), -FI_EINVAL);
    const auto foreign = b.domain().open_counter();
    CHECK_EQ(send(triggering.context(op, {foreign.get(), 0})), -FI_EINVAL);
    fi_triggered_context on_device = *good;
    on_device.event_type = FI_TRIGGER_XPU;
    CHECK_EQ(send(&on_device), -FI_ENOSYS);
    CHECK_EQ(triggering.try_send(op, C, good), -FI_EINVAL);
    CHECK_EQ(triggering.try_receive(op, C, good), -FI_EINVAL);
    CHECK_EQ(triggering.try_send(op, B, good, {.flags = FI_INJECT}), -FI_EMSGSIZE);
    CHECK_EQ(triggering.try_receive(op, B, good, {.flags = FI_PEEK}), -FI_EBADFLAGS);

    Endpoint incapable;
    admit(incapable);
    Triggering without{incapable};
    CHECK_EQ(without.try_send(op, B, without.context(op, {without.open_counter(), 0})),
             -FI_EBADFLAGS);
    check_pending(b.receive(op.size()));
}

} // namespace weft::test
