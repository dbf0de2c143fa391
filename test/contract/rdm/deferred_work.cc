// A domain's queue of deferred work.
#include "support/counting.h"

namespace weft::test {

namespace {

// One request, with room for all that it may point to.
struct Work : fi_deferred_work {
    union {
        fi_op_compare_atomic compare_atomic;
        fi_op_fetch_atomic fetch_atomic;
        fi_op_atomic atomic;
        fi_op_rma rma;
        fi_op_tagged tagged;
        fi_op_msg msg;
        fi_op_cntr change;
    };
    iovec piece;
    fi_rma_iov range;
    std::array<fi_ioc, 3> cells; // Operand, compare and result.
    fi_rma_ioc remote_cell;
};

// Describes work for one endpoint and its domain. In the end it flushes what still waits.
class WorkQueue {
public:
    explicit WorkQueue(const Domain& domain, fid_ep* ep = nullptr)
        : domain_{domain}, ep_{ep}, rx_{ep}
    {}
    explicit WorkQueue(const Endpoint& endpoint)
        : domain_{endpoint.domain()}, ep_{endpoint.ep()}, rx_{endpoint.rx()}
    {}
    ~WorkQueue() { control(FI_FLUSH_WORK, nullptr); }

    fid_cntr* open_counter() { return counters_.emplace_back(domain_.open_counter()).get(); }

    int control(int command, void* argument) const
    {
        return fi_control(&domain_.domain->fid, command, argument);
    }

    int try_queue(Work& work, When when, fid_cntr* completion = nullptr) const
    {
        work.triggering_cntr = when.counter;
        work.threshold = when.threshold;
        work.completion_cntr = completion;
        return control(FI_QUEUE_WORK, &work);
    }

    Work& queue(Work& work, When when, fid_cntr* completion = nullptr, Where where = {}) const
    {
        if (const int result = try_queue(work, when, completion))
            fail(std::string{"FI_QUEUE_WORK: "} + fi_strerror(-result), where);
        return work;
    }

    Work& message(fi_op_type type, Op& op, fi_addr_t peer, std::uint64_t flags = 0)
    {
        Work& work = make(type);
        work.piece = {op.data(), op.size()};
        fid_ep* handle = type == FI_OP_RECV || type == FI_OP_TRECV ? rx_ : ep_;
        if (type == FI_OP_SEND || type == FI_OP_RECV)
            work.msg = {handle, {&work.piece, nullptr, 1, peer, &op, data}, flags};
        else
            work.tagged = {handle, {&work.piece, nullptr, 1, peer, tag, 0, &op, data}, flags};
        return work;
    }

    Work& rma(fi_op_type type, Op& op, Place place, std::uint64_t flags = 0)
    {
        Work& work = make(type);
        work.piece = {op.data(), op.size()};
        work.range = {place.address, op.size(), place.key};
        work.rma = {ep_, {&work.piece, nullptr, 1, place.peer, &work.range, 1, &op, data}, flags};
        return work;
    }

    // A sum or a swap. The three cells of the buffer are its operand, its compare and its result.
    Work& atomic(fi_op_type type, Op& op, Place place, std::uint64_t flags = 0)
    {
        Work& work = make(type);
        for (std::size_t i = 0; i < work.cells.size(); ++i)
            work.cells[i] = {&cell_of(op.buffer, i), 1};
        work.remote_cell = {place.address, 1, place.key};
        const fi_op operation = type == FI_OP_COMPARE_ATOMIC ? FI_CSWAP : FI_SUM;
        const fi_msg_atomic msg{&work.cells[0], nullptr,   1,   place.peer, &work.remote_cell, 1,
                                FI_UINT64,      operation, &op, data};
        const fi_msg_fetch fetch{&work.cells[2], nullptr, 1};
        if (type == FI_OP_ATOMIC)
            work.atomic = {ep_, msg, flags};
        else if (type == FI_OP_FETCH_ATOMIC)
            work.fetch_atomic = {ep_, msg, fetch, flags};
        else
            work.compare_atomic = {ep_, msg, fetch, {&work.cells[1], nullptr, 1}, flags};
        return work;
    }

    Work& add(fid_cntr* counter, std::uint64_t value, fi_op_type type = FI_OP_CNTR_ADD)
    {
        Work& work = make(type);
        work.change = {counter, value};
        return work;
    }

    Work& set(fid_cntr* counter, std::uint64_t value)
    {
        return add(counter, value, FI_OP_CNTR_SET);
    }

    static constexpr std::uint64_t tag = 5;
    static constexpr std::uint64_t data = 6;

private:
    Work& make(fi_op_type type)
    {
        Work& work = works_.emplace_back();
        work.op_type = type;
        work.op.msg = &work.msg;
        return work;
    }

    const Domain& domain_;
    fid_ep* ep_;
    fid_ep* rx_;
    std::vector<Owned<fid_cntr>> counters_;
    std::deque<Work> works_;
};

constexpr Envelope with_tag{.tag = WorkQueue::tag};
constexpr std::uint64_t initiated = FI_SEND | FI_RECV | FI_READ | FI_WRITE;

} // namespace

TEST_PAIR(each_kind_of_transfer_can_be_deferred_and_reaches_the_endpoint_only_if_it_asks,
          .caps = one_sided_caps, .counted = initiated)
{
    need_triggered_receives();
    for (const std::uint64_t flags : {0ULL, FI_COMPLETION}) {
        const Note note{"flags", flags};
        const std::size_t size = rendezvous_sized();
        const Window window{b, B, size};
        const Window cell{b, B, 8};
        WorkQueue work{a};
        fid_cntr* go = work.open_counter();
        fid_cntr* done = work.open_counter();
        std::vector<const Op*> ops;
        // Each but the first waits for the one before it.
        const auto chain = [&](auto describe, fi_op_type type, Op& op, auto peer) -> Op& {
            const When when = ops.empty() ? When{go, 1} : When{done, ops.size()};
            const std::uint64_t more = type == FI_OP_TSEND ? FI_REMOTE_CQ_DATA : 0;
            work.queue((work.*describe)(type, op, peer, flags | more), when, done);
            ops.push_back(&op);
            return op;
        };
        Op& sent = chain(&WorkQueue::message, FI_OP_SEND, a.outgoing(size), B);
        Op& sent_tagged = chain(&WorkQueue::message, FI_OP_TSEND, a.outgoing(8), B);
        Op& got = chain(&WorkQueue::message, FI_OP_RECV, a.incoming(8), FI_ADDR_UNSPEC);
        Op& got_tagged = chain(&WorkQueue::message, FI_OP_TRECV, a.incoming(size), B);
        Op& written = chain(&WorkQueue::rma, FI_OP_WRITE, a.outgoing(size), window.at());
        Op& read_back = chain(&WorkQueue::rma, FI_OP_READ, a.incoming(size), window.at());
        Op& sum = chain(&WorkQueue::atomic, FI_OP_ATOMIC, a.incoming(24), cell.at());
        Op& fetch = chain(&WorkQueue::atomic, FI_OP_FETCH_ATOMIC, a.incoming(24), cell.at());
        Op& swap = chain(&WorkQueue::atomic, FI_OP_COMPARE_ATOMIC, a.incoming(24), cell.at());
        cell_of(cell.bytes()) = 1;
        cell_of(sum.buffer) = 10;
        cell_of(fetch.buffer) = 100;
        cell_of(swap.buffer) = 1000;
        cell_of(swap.buffer, 1) = 111;

        const std::array receives{&b.receive(size, untagged), &b.receive(8, with_tag)};
        const std::array sends{&b.send(A, 8, untagged), &b.send(A, size, with_tag)};
        check_pending(*receives[0]);
        fi_cntr_add(go, 1);
        check_counts(done, ops.size());
        check_received(*receives[0], sent);
        CHECK_EQ(check_received(*receives[1], sent_tagged).data, WorkQueue::data);
        check_pattern(got.buffer, sends[0]->seed);
        check_pattern(got_tagged.buffer, sends[1]->seed);
        check_pattern(read_back.buffer, written.seed);
        CHECK_EQ(cell_of(fetch.buffer, 2), 11);
        CHECK_EQ(cell_of(swap.buffer, 2), 111);
        CHECK_EQ(cell_of(cell.bytes()), 1000);

        settle();
        for (const Op* op : ops)
            CHECK_EQ(op->done(), flags != 0);
        check_counts(a.counter(FI_SEND), flags ? 3 : 1); // One is the round trip.
        check_counts(a.counter(FI_RECV), flags ? 3 : 1);
        check_counts(a.counter(FI_WRITE), flags ? 2 : 0);
        check_counts(a.counter(FI_READ), flags ? 3 : 0);
    }
}

TEST_PAIR(an_endpoints_own_counter_counts_its_deferred_work_once, .counted = FI_SEND)
{
    WorkQueue work{a};
    fid_cntr* sent = a.counter(FI_SEND);
    for (const std::uint64_t flags : {0ULL, FI_COMPLETION}) {
        Op& send = a.outgoing(8);
        work.queue(work.message(FI_OP_TSEND, send, B, flags), {sent, 1}, sent);
        check_received(b.receive(8, with_tag), send);
    }
    check_counts(sent, 3);
}

TEST_PAIR(failed_work_counts_toward_thresholds_and_always_names_its_cause, .caps = one_sided_caps,
          .counted = initiated)
{
    need_triggered_receives();
    const Window window{b, B, 8};
    WorkQueue work{a};
    fid_cntr* done = work.open_counter();
    fid_cntr* after = work.open_counter();
    work.queue(work.add(after, 1), {done, 4});
    const std::array silent{&a.outgoing(9), &a.outgoing(9), &a.incoming(7)};
    Op& reported = a.outgoing(9);
    work.queue(work.rma(FI_OP_WRITE, *silent[0], window.at()), {done, 0});
    work.queue(work.rma(FI_OP_WRITE, *silent[1], window.at()), {done, 0}, done);
    work.queue(work.message(FI_OP_RECV, *silent[2], B), {done, 1}, done);
    work.queue(work.rma(FI_OP_WRITE, a.outgoing(8), window.at()), {done, 2}, done);
    work.queue(work.rma(FI_OP_WRITE, reported, window.at(), FI_COMPLETION), {done, 3}, done);
    b.send(A, 8, untagged);

    fails_with(FI_EFAULT, reported);
    check_counts(after, 1);
    check_counts(done, 1, 3);
    fails_with(FI_EFAULT, *silent[0]);
    fails_with(FI_EFAULT, *silent[1]);
    fails_with(FI_ETRUNC, *silent[2]);
    check_counts(a.counter(FI_WRITE), 0, 1);
    check_counts(a.counter(FI_RECV), 1);
}

TEST_PAIR(a_deferred_receive_that_has_started_is_cancelled_by_its_context)
{
    need_triggered_receives();
    WorkQueue work{a};
    fid_cntr* done = work.open_counter();
    Op& receive = a.incoming(8);
    Work& started =
        work.queue(work.message(FI_OP_RECV, receive, B, FI_COMPLETION), {done, 0}, done);
    CHECK_EQ(work.control(FI_CANCEL_WORK, &started), -FI_ENOENT);
    CHECK_EQ(fi_cancel(&a.rx()->fid, &receive), 0);
    fails_with(FI_ECANCELED, receive);
    check_counts(done, 0, 1);
}

TEST_PAIR(a_completion_counter_may_be_closed_while_its_work_is_under_way)
{
    WorkQueue work{a};
    fid_cntr* go = work.open_counter();
    auto done = a.domain().open_counter();
    const std::array sends{&a.outgoing(rendezvous_sized()), &a.outgoing(8)};
    work.queue(work.message(FI_OP_SEND, *sends[0], B, FI_COMPLETION), {go, 0}, done.get());
    work.queue(work.message(FI_OP_SEND, *sends[1], B, FI_COMPLETION), {go, 1}, done.get());
    CHECK_EQ(fi_close(&done.release()->fid), 0);
    fi_cntr_add(go, 1);
    for (const Op* send : sends)
        check_delivered(*send, b.receive(send->size(), untagged));
}

TEST_PAIR(closing_an_endpoint_drops_its_waiting_work_and_fails_what_has_started)
{
    need_triggered_receives();
    WorkQueue work{a};
    fid_cntr* done = work.open_counter();
    fid_cntr* after = work.open_counter();
    work.queue(work.message(FI_OP_RECV, a.incoming(8), B), {done, 0}, done);
    Work& waiting = work.queue(work.message(FI_OP_SEND, a.outgoing(8), B), {done, 1}, done);
    work.queue(work.add(after, 1), {done, 1});
    a.close();
    a.detach(); // Only counters are left to read.
    CHECK_EQ(fi_cntr_wait(after, 1, 0), 0);
    check_counts(done, 0, 1);
    CHECK_EQ(work.control(FI_CANCEL_WORK, &waiting), -FI_ENOENT);
    check_pending(b.receive(8, untagged));
}

// The payload is on its way when the endpoint closes, and arrives during the close.
TEST_ON_EACH_LINK(work_that_a_close_overtakes_succeeds_only_with_its_buffer_filled)
{
    need_triggered_receives();
    for (const bool is_read : {true, false}) {
        Pair pair{{.caps = one_sided_caps}};
        const std::size_t size = current_link().eager_max + 1;
        const Window window{pair.b, B, size};
        window.fill(1);
        test::send_ahead(pair.b, pair.a, A, size, {.tagged = false, .seed = 1});
        WorkQueue work{pair.a};
        fid_cntr* done = work.open_counter();
        Op& op = pair.a.incoming(size);
        pair.a.detach();
        work.queue(is_read ? work.rma(FI_OP_READ, op, window.at())
                           : work.message(FI_OP_RECV, op, B),
                   {done, 0}, done);
        settle();
        pair.a.close();
        CHECK_EQ(fi_cntr_read(done) + fi_cntr_readerr(done), 1);
        if (fi_cntr_read(done) == 1)
            check_pattern(op.buffer, 1);
    }
}

TEST(counter_work_runs_in_order_and_keeps_both_counters_open)
{
    const Domain domain;
    WorkQueue work{domain};
    fid_cntr* go = work.open_counter();
    fid_cntr* changed = work.open_counter();
    work.queue(work.add(changed, 1), {go, 3});
    work.queue(work.add(changed, 20), {go, 2});
    work.queue(work.set(changed, 300), {go, 2});
    work.queue(work.add(changed, 4000), {go, UINT64_MAX});
    CHECK_EQ(fi_close(&go->fid), -FI_EBUSY);
    CHECK_EQ(fi_close(&changed->fid), -FI_EBUSY);
    fi_cntr_add(go, 1);
    check_counts(changed, 0);
    fi_cntr_seterr(go, 2);
    check_counts(changed, 301);
    fi_cntr_set(go, UINT64_MAX - 1); // With the errors, that is past the end.
    check_counts(changed, 4301);
}

TEST(work_runs_if_its_threshold_was_reached_just_before_other_work_set_it_back)
{
    const Domain domain;
    WorkQueue work{domain};
    fid_cntr* go = work.open_counter();
    fid_cntr* pulsed = work.open_counter();
    fid_cntr* after = work.open_counter();
    work.queue(work.add(after, 1), {pulsed, 5});
    work.queue(work.add(after, 10), {pulsed, 6});
    work.queue(work.add(pulsed, 5), {go, 1});
    work.queue(work.set(pulsed, 0), {go, 1});
    fi_cntr_add(go, 1);
    check_counts(pulsed, 0);
    CHECK_EQ(fi_cntr_read(after), 1);
    fi_cntr_add(pulsed, 6);
    check_counts(after, 11);
}

// Long enough that recursion would overflow the stack, and a scan for each link outlast the case.
TEST(a_long_chain_of_counter_work_runs_to_its_end)
{
    constexpr std::size_t rounds = 50'000;
    const Domain domain;
    WorkQueue work{domain};
    fid_cntr* ping = work.open_counter();
    fid_cntr* pong = work.open_counter();
    for (std::size_t round = 1; round <= rounds; ++round) {
        work.queue(work.add(pong, 1), {ping, round});
        work.queue(work.set(ping, round + 1), {pong, round});
    }
    fi_cntr_add(ping, 1);
    check_counts(pong, rounds);
    check_counts(ping, rounds + 1);
}

TEST_PAIR(cancel_and_flush_remove_the_work_that_they_name_and_no_trigger, .caps = one_sided_caps)
{
    Triggering triggering{a};
    const std::array go{triggering.open_counter(), triggering.open_counter(),
                        triggering.open_counter(), triggering.open_counter()};
    Op& triggered = a.outgoing(8);
    void* context = triggering.context(triggered, {go[0], 2});
    CHECK_EQ(triggering.try_send(triggered, B, context), 0);
    WorkQueue work{a};
    fid_cntr* ran = work.open_counter();
    for (std::size_t i = 0; i < go.size(); ++i) {
        work.queue(work.add(ran, 1 << i), {go[i], 1});
        work.queue(work.add(ran, 16 << i), {go[i], 2});
    }
    Op& send = a.outgoing(8);
    Work& cancelled = work.queue(work.message(FI_OP_SEND, send, B, FI_COMPLETION), {go[3], 1}, ran);
    CHECK_EQ(work.control(FI_CANCEL_WORK, &cancelled), 0);
    CHECK_EQ(work.control(FI_CANCEL_WORK, &cancelled), -FI_ENOENT);
    CHECK_EQ(work.control(FI_CANCEL_WORK, context), -FI_ENOENT);

    fi_deferred_work naming{};
    naming.triggering_cntr = go[1];
    CHECK_EQ(work.control(FI_FLUSH_WORK, go[0]), 0);
    CHECK_EQ(work.control(FI_FLUSH_WORK, &naming), 0);
    for (fid_cntr* counter : go)
        fi_cntr_add(counter, 1);
    check_counts(ran, 4 + 8);
    CHECK_EQ(work.control(FI_FLUSH_WORK, nullptr), 0);
    for (fid_cntr* counter : go)
        fi_cntr_add(counter, 1);
    check_delivered(triggered, b.receive(8));
    check_pending(send);
    check_counts(ran, 4 + 8);
}

TEST_PAIR(bad_work_is_refused, .caps = one_sided_caps)
{
    const Window window{b, B, 8};
    const auto foreign = b.domain().open_counter();
    const auto disabled = a.domain().open_endpoint();
    WorkQueue work{a};
    const When now{work.open_counter(), 0};
    Op& op = a.outgoing(inject_size + 1);
    const auto send = [&](std::uint64_t flags = 0) -> Work& {
        return work.message(FI_OP_SEND, op, B, flags);
    };
    const auto send_with = [&](auto spoil) {
        Work& spoilt = send();
        spoil(spoilt);
        return work.try_queue(spoilt, now);
    };
    CHECK_EQ(work.control(FI_QUEUE_WORK, nullptr), -FI_EINVAL);
    CHECK_EQ(work.control(FI_FLUSH_WORK, foreign.get()), -FI_EINVAL);
    CHECK_EQ(work.try_queue(send(), {nullptr, 0}), -FI_EINVAL);
    CHECK_EQ(work.try_queue(send(), {foreign.get(), 0}), -FI_EINVAL);
    CHECK_EQ(work.try_queue(send(), now, foreign.get()), -FI_EINVAL);
    CHECK_EQ(work.try_queue(send(FI_INJECT), now), -FI_EMSGSIZE);
    CHECK_EQ(work.try_queue(send(FI_PEEK), now), -FI_EBADFLAGS);
    CHECK_EQ(send_with([](Work& w) { set_raw(w.op_type, FI_OP_CNTR_ADD + 1); }), -FI_ENOSYS);
    CHECK_EQ(send_with([](Work& w) { w.op.msg = nullptr; }), -FI_EINVAL);
    CHECK_EQ(send_with([](Work& w) { w.msg.ep = nullptr; }), -FI_EINVAL);
    CHECK_EQ(send_with([&](Work& w) { w.msg.ep = b.ep(); }), -FI_EDOMAIN);
    CHECK_EQ(send_with([&](Work& w) { w.msg.ep = disabled.get(); }), -FI_EOPBADSTATE);
    CHECK_EQ(send_with([](Work& w) { w.msg.msg.addr = C; }), -FI_EINVAL);
    CHECK_EQ(send_with([](Work& w) { w.msg.msg.iov_count = iov_limit + 1; }), -FI_EINVAL);
    CHECK_EQ(work.try_queue(work.add(foreign.get(), 1), now), -FI_EINVAL);
    CHECK_EQ(work.try_queue(work.add(now.counter, 1), now, now.counter), -FI_EINVAL);
    CHECK_EQ(work.try_queue(work.atomic(FI_OP_ATOMIC, op, window.at(), FI_TAGGED), now),
             -FI_EBADFLAGS);
    Work& not_base = work.atomic(FI_OP_ATOMIC, op, window.at());
    not_base.atomic.msg.op = FI_CSWAP;
    CHECK_EQ(work.try_queue(not_base, now), -FI_EOPNOTSUPP);

    const Endpoint messages_only;
    WorkQueue other{messages_only};
    CHECK_EQ(other.try_queue(other.rma(FI_OP_WRITE, op, window.at()), {other.open_counter(), 0}),
             -FI_EOPNOTSUPP);
    check_pending(b.receive(op.size(), untagged));
    check_counts(now.counter, 0);
}

TEST(initiators_that_share_a_transmit_context_take_no_deferred_work)
{
    const auto domain =
        std::make_shared<const Domain>(Options{.caps = FI_RMA | FI_READ | FI_WRITE});
    const Owned<fid_stx> stx = domain->open_stx();
    Endpoint initiator{domain, {.stx = stx.get()}};
    const Place place{initiator.insert(initiator.name()), 0, 0};
    WorkQueue queue{initiator};
    CHECK_EQ(queue.try_queue(queue.rma(FI_OP_READ, initiator.incoming(8), place),
                             {queue.open_counter(), 0}),
             -FI_EOPNOTSUPP);
}

} // namespace weft::test
