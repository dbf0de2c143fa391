// What counters count, and waiting on them.
#include "support/counting.h"

#include <rdma/fi_cm.h>

namespace weft::test {

namespace {

constexpr std::uint64_t messages = FI_SEND | FI_RECV;
constexpr std::uint64_t accesses = FI_READ | FI_WRITE | remote_rights;
constexpr unsigned events_bytes = 1; // FI_CNTR_EVENTS_BYTES, from libfabric 2 on.

Owned<fid_cntr> open_counter(const Domain& domain, unsigned events, fi_wait_obj wait_obj)
{
    fi_cntr_attr attr{};
    set_raw(attr.events, events);
    attr.wait_obj = wait_obj;
    fid_cntr* counter = nullptr;
    CHECK_EQ(fi_cntr_open(domain.domain.get(), &attr, &counter, nullptr), 0);
    return Owned<fid_cntr>{counter};
}

// An endpoint in the domain of `host` with one counter, and a queue only if it is given one. No
// wait polls it. It is C to the peer, and the peer is A to it.
struct Counted {
    Counted(const Endpoint& host, const Endpoint& peer, fi_info* info, fid_cntr* counter,
            std::uint64_t kinds, fid_cq* cq = nullptr)
        : av{host.domain().open_av()}
    {
        fid_ep* opened = nullptr;
        CHECK_EQ(fi_endpoint(host.domain().domain.get(), info, &opened, nullptr), 0);
        ep.reset(opened);
        CHECK_EQ(fi_ep_bind(opened, &av->fid, 0), 0);
        CHECK_EQ(fi_ep_bind(opened, &counter->fid, kinds), 0);
        if (cq)
            CHECK_EQ(fi_ep_bind(opened, &cq->fid, FI_TRANSMIT | FI_RECV), 0);
        CHECK_EQ(fi_enable(opened), 0);

        Name name(FI_NAME_MAX);
        std::size_t length = name.size();
        CHECK_EQ(fi_getname(&opened->fid, name.data(), &length), 0);
        CHECK_EQ(peer.insert(name), C);
        CHECK_EQ(fi_av_insert(av.get(), peer.name().data(), 1, nullptr, 0, nullptr), 1);
    }

    Owned<fid_av> av;
    Owned<fid_ep> ep;
};

// On one 64-bit cell. Waits for its completion.
void add_to(Endpoint& endpoint, Place cell)
{
    Op& op = endpoint.outgoing(8);
    CHECK_EQ(fi_atomic(endpoint.ep(), op.data(), 1, nullptr, cell.peer, cell.address, cell.key,
                       FI_UINT64, FI_SUM, &op),
             0);
    succeeds(op);
}

} // namespace

TEST(a_counter_keeps_two_values_that_can_be_added_to_and_set)
{
    const Domain domain;
    const auto counter = domain.open_counter();
    check_counts(counter.get(), 0, 0);
    CHECK_EQ(fi_cntr_add(counter.get(), 5), 0);
    CHECK_EQ(fi_cntr_adderr(counter.get(), 2), 0);
    CHECK_EQ(fi_cntr_add(counter.get(), 1ULL << 40), 0);
    check_counts(counter.get(), (1ULL << 40) + 5, 2);
    CHECK_EQ(fi_cntr_set(counter.get(), 3), 0);
    check_counts(counter.get(), 3, 2);
    CHECK_EQ(fi_cntr_seterr(counter.get(), 1), 0);
    check_counts(counter.get(), 3, 1);
}

TEST(a_wait_ends_at_its_threshold_or_its_timeout_whatever_the_wait_object)
{
    const Domain domain;
    for (const fi_wait_obj wait_obj : {FI_WAIT_NONE, FI_WAIT_UNSPEC, FI_WAIT_FD, FI_WAIT_YIELD}) {
        const auto counter = open_counter(domain, FI_CNTR_EVENTS_COMP, wait_obj);
        CHECK_EQ(fi_cntr_set(counter.get(), 2), 0);
        CHECK_EQ(fi_cntr_wait(counter.get(), 1, 0), 0);
        CHECK_EQ(fi_cntr_wait(counter.get(), 2, -1), 0);
        CHECK_EQ(fi_cntr_wait(counter.get(), 3, 0), -FI_ETIMEDOUT);
        CHECK_EQ(fi_cntr_wait(counter.get(), 3, 2), -FI_ETIMEDOUT);
        check_counts(counter.get(), 2);
    }
}

TEST(bad_counters_and_bindings_are_refused_and_a_bound_counter_stays_open)
{
    const Domain domain{{.caps = one_sided_caps}};
    const auto open_with = [&](unsigned events, fi_wait_obj wait_obj, std::uint64_t flags) {
        fi_cntr_attr attr{};
        attr.wait_obj = wait_obj;
        attr.flags = flags;
        set_raw(attr.events, events);
        fid_cntr* opened = nullptr;
        return fi_cntr_open(domain.domain.get(), &attr, &opened, nullptr);
    };
    CHECK_EQ(open_with(events_bytes + 1, FI_WAIT_NONE, 0), -FI_EINVAL);
    CHECK_EQ(open_with(0, FI_WAIT_MUTEX_COND, 0), -FI_ENOSYS);
    CHECK_EQ(open_with(0, FI_WAIT_NONE, FI_SEND), -FI_EBADFLAGS);

    const Domain elsewhere;
    const auto foreign = elsewhere.open_counter();
    const auto counter = domain.open_counter();
    const auto second = domain.open_counter();
    const auto check_bindings_of = [&](const auto& object) {
        const auto bind = [&](const Owned<fid_cntr>& bound, std::uint64_t flags) {
            return object->fid.ops->bind(&object->fid, &bound->fid, flags);
        };
        CHECK_EQ(bind(foreign, FI_REMOTE_WRITE), -FI_EDOMAIN);
        CHECK_EQ(bind(counter, 0), -FI_EBADFLAGS);
        CHECK_EQ(bind(counter, FI_REMOTE_WRITE | FI_INJECT), -FI_EBADFLAGS);
        CHECK_EQ(bind(counter, FI_REMOTE_WRITE), 0);
        CHECK_EQ(bind(second, remote_rights), -FI_EINVAL);
        CHECK_EQ(bind(second, FI_REMOTE_READ), 0);
        CHECK_EQ(fi_close(&counter->fid), -FI_EBUSY);
    };
    Bytes memory(8);
    check_bindings_of(domain.open_endpoint());
    check_bindings_of(open_region(domain, std::array{iovec{memory.data(), memory.size()}}));
}

TEST_PAIR(every_message_is_counted_once_at_each_end, .selective = true, .counted = messages)
{
    std::uint64_t count = 1; // The round trip.
    for (const Envelope& envelope : {Envelope{}, untagged, Envelope{.silent = true}}) {
        for_each_path([&](Arrival arrival, std::size_t size) {
            const Transfer transfer = start(arrival, size, size, envelope, envelope);
            check_counts(b.counter(FI_RECV), ++count);
            check_pattern(transfer.receive.buffer, transfer.send.seed);
            check_counts(a.counter(FI_SEND), count);
        });
    }
    check_received(b.receive(8), a.inject(B, 8));
    settle();
    check_counts(a.counter(FI_SEND), count + 1);
    check_counts(b.counter(FI_RECV), count + 1);
    check_counts(a.counter(FI_RECV), 1);
    check_counts(b.counter(FI_SEND), 1);
}

TEST_PAIR(each_slice_and_each_claim_is_counted_and_no_peek_or_discard_is, .counted = FI_RECV)
{
    const Op& buffer = b.receive(300, {.flags = FI_MULTI_RECV, .tagged = false});
    for (int i = 0; i < 3; ++i)
        a.send(B, 100, untagged);
    succeeds(buffer);
    check_counts(b.counter(FI_RECV), 4);

    fails_with(FI_ENOMSG, b.receive(0, {.flags = FI_PEEK}));
    send_ahead(8);
    succeeds(b.receive(0, {.flags = FI_PEEK}));
    succeeds(b.receive(0, {.flags = FI_PEEK | FI_DISCARD}));
    const Op& send = send_ahead(8);
    Op& claim = b.receive(0, {.flags = FI_PEEK | FI_CLAIM});
    succeeds(claim);
    check_counts(b.counter(FI_RECV), 4);
    claim.reuse(8);
    b.start_receive(claim, {.flags = FI_CLAIM});
    check_received(claim, send);
    check_counts(b.counter(FI_RECV), 5);

    send_ahead(8);
    Op& discard = b.receive(0, {.flags = FI_PEEK | FI_CLAIM});
    succeeds(discard);
    discard.reuse(0);
    b.start_receive(discard, {.flags = FI_CLAIM | FI_DISCARD});
    succeeds(discard);
    check_counts(b.counter(FI_RECV), 5);
}

TEST_PAIR(accesses_are_counted_by_kind_at_both_ends_and_on_their_region, .caps = one_sided_caps,
          .counted = accesses)
{
    const auto reads = b.domain().open_counter();
    const auto writes = b.domain().open_counter();
    const auto both = b.domain().open_counter();
    const Window window{b, B, rendezvous_sized()};
    const Window other{b, B, 16};
    CHECK_EQ(fi_mr_bind(window.mr(), &reads->fid, FI_REMOTE_READ), 0);
    CHECK_EQ(fi_mr_bind(window.mr(), &writes->fid, FI_REMOTE_WRITE), 0);
    CHECK_EQ(fi_mr_bind(other.mr(), &both->fid, remote_rights), 0);
    const auto check_ends = [&](std::uint64_t fetched, std::uint64_t written, Where where = {}) {
        check_counts(a.counter(FI_READ), fetched, 0, where);
        check_counts(b.counter(FI_REMOTE_READ), fetched, 0, where);
        check_counts(a.counter(FI_WRITE), written, 0, where);
        check_counts(b.counter(FI_REMOTE_WRITE), written, 0, where);
    };

    for_each_protocol([&](std::size_t size) { succeeds(write(a, window.at(), size)); });
    add_to(a, window.at());
    check_ends(0, 4);
    for_each_protocol([&](std::size_t size) { succeeds(read(a, window.at(), size)); });
    succeeds(fetch_add(a, window.at(), FI_ATOMIC_READ));
    succeeds(fetch_add(a, window.at())); // To its region this is a read and a write.
    succeeds(fetch_add(a, other.at()));
    check_ends(6, 4);

    Op& op = a.outgoing(24);
    const iovec piece{op.data(), op.size()};
    const std::array ranges{fi_rma_iov{0, 8, other.at().key}, fi_rma_iov{0, 8, window.at().key},
                            fi_rma_iov{8, 8, other.at().key}};
    const fi_msg_rma msg{&piece, nullptr, 1, B, ranges.data(), ranges.size(), &op, 0};
    CHECK_EQ(fi_writemsg(a.ep(), &msg, 0), 0);
    settle();
    check_ends(6, 5);
    check_counts(reads.get(), 5);
    check_counts(writes.get(), 6);
    check_counts(both.get(), 2);
    for (const std::uint64_t kind : {FI_READ, FI_WRITE})
        check_counts(b.counter(kind), 0);
}

TEST_PAIR(a_denial_is_an_error_to_the_initiator_and_nothing_to_the_target, .caps = one_sided_caps,
          .counted = accesses)
{
    const auto on_region = b.domain().open_counter();
    const Window window{b, B, 8};
    CHECK_EQ(fi_mr_bind(window.mr(), &on_region->fid, remote_rights), 0);
    fails_with(FI_EFAULT, write(a, window.at(1), 8));
    fails_with(FI_EFAULT, read(a, window.at(1), 8));
    CHECK_EQ(fi_inject_write(a.ep(), "x", 1, B, 0, window.at().key + 1), 0);
    CHECK_EQ(a.next_unowned().err, FI_EKEYREJECTED);
    check_counts(a.counter(FI_WRITE), 0, 2);
    check_counts(a.counter(FI_READ), 0, 1);
    for (fid_cntr* counter :
         {on_region.get(), b.counter(FI_REMOTE_READ), b.counter(FI_REMOTE_WRITE)})
        check_counts(counter, 0);
}

TEST_PAIR(failed_messages_are_errors_and_each_ends_one_wait, .counted = messages)
{
    fid_cntr* received = b.counter(FI_RECV);
    const Transfer truncated = start(Arrival::expected, 9, 8);
    CHECK_EQ(fi_cntr_wait(received, 2, patience_ms), -FI_EAVAIL);
    CHECK_EQ(fi_cntr_wait(received, 2, 0), -FI_ETIMEDOUT);
    fails_with(FI_ETRUNC, truncated.receive);

    CHECK_EQ(fi_cancel(&b.rx()->fid, &b.receive(8)), 0);
    CHECK_EQ(fi_cntr_wait(received, 1, 0), 0);
    CHECK_EQ(fi_cntr_wait(received, 2, -1), -FI_EAVAIL); // Though it came before the wait.
    CHECK_EQ(fi_cancel(&b.rx()->fid, &b.receive(8)), 0);
    CHECK_EQ(fi_cntr_readerr(received), 3);
    CHECK_EQ(fi_cntr_wait(received, 2, 0), -FI_ETIMEDOUT);

    const Op& unmatched = send_ahead(rendezvous_sized());
    b.close();
    fails_with(FI_ESHUTDOWN, unmatched);
    settle();
    a.inject(B, 8); // Has no entry.
    check_counts(a.counter(FI_SEND), 2, 2);
    check_counts(received, 1, 3);
}

TEST_ON_EACH_LINK(a_stopped_peer_holds_back_counts_and_its_death_makes_them_errors)
{
    const Options options{
        .caps = one_sided_caps, .selective = true, .counted = messages | FI_READ | FI_WRITE};
    Process target{[&](const Channel& parent) {
        Endpoint endpoint{options};
        connect(endpoint, parent);
        const Window window{endpoint, 0, 8};
        announce(window.at(), parent);
        poll_forever();
    }};
    Endpoint endpoint{options};
    endpoint.expect_unowned();
    const Place place = learn_window(connect(endpoint, target), target);
    const auto start_one_of_each = [&] {
        endpoint.send(place.peer, 8, {.flags = FI_DELIVERY_COMPLETE, .silent = true});
        CHECK_EQ(fi_inject_write(endpoint.ep(), "x", 1, place.peer, place.address, place.key), 0);
        read(endpoint, place, 8, {.silent = true});
        settle();
    };
    const auto check_each = [&](std::uint64_t successes, std::uint64_t errors, Where where = {}) {
        check_counts(endpoint.counter(FI_SEND), successes + 1, errors, where);
        check_counts(endpoint.counter(FI_WRITE), successes, errors, where);
        check_counts(endpoint.counter(FI_READ), successes, errors, where);
    };

    target.stop();
    start_one_of_each();
    check_each(0, 0);
    target.resume();
    check_each(1, 0);

    target.stop();
    start_one_of_each();
    endpoint.receive(8, {.source = place.peer, .silent = true});
    target.kill();
    check_each(1, 1);
    check_counts(endpoint.counter(FI_RECV), 1, 1);
}

TEST_PAIR(a_byte_counter_counts_payload_and_one_for_each_error, .caps = one_sided_caps)
{
    const auto bytes = open_counter(b.domain(), events_bytes, FI_WAIT_UNSPEC);
    const auto on_region = open_counter(b.domain(), events_bytes, FI_WAIT_UNSPEC);
    const auto cq = b.domain().open_cq();
    const Window near{a, A, rendezvous_sized()};
    const Window far{b, C, rendezvous_sized()};
    CHECK_EQ(fi_mr_bind(far.mr(), &on_region->fid, remote_rights), 0);
    Bytes buffer(rendezvous_sized());
    const Counted c{b, a, b.domain().info.get(), bytes.get(), messages | accesses, cq.get()};
    fid_ep* ep = c.ep.get();

    std::uint64_t total = 0;
    for_each_protocol([&](std::size_t size) {
        const auto check_grows = [&](Where where = {}) {
            check_counts(bytes.get(), total += size, 0, where);
        };
        a.receive(size, untagged);
        CHECK_EQ(fi_senddata(ep, buffer.data(), size, nullptr, 1, A, nullptr), 0);
        check_grows();
        a.send(C, size, untagged);
        CHECK_EQ(fi_recv(ep, buffer.data(), buffer.size(), nullptr, A, nullptr), 0);
        check_grows();
        CHECK_EQ(fi_write(ep, buffer.data(), size, nullptr, A, 0, near.at().key, nullptr), 0);
        check_grows();
        CHECK_EQ(fi_read(ep, buffer.data(), size, nullptr, A, 0, near.at().key, nullptr), 0);
        check_grows();
        write(a, far.at(), size);
        check_grows();
        read(a, far.at(), size);
        check_grows();
    });
    fetch_add(a, far.at());
    check_counts(on_region.get(), total / 3 + 8);
    a.send(C, 100, untagged);
    CHECK_EQ(fi_recv(ep, buffer.data(), 50, nullptr, A, nullptr), 0);
    check_counts(bytes.get(), total + 8, 1);
}

// The background thread would get there too, but hardly ever within so few calls. The target has no
// queue, and nobody reads the initiator's.
TEST_PAIR(reading_or_waiting_on_a_counter_is_all_the_progress_that_is_needed,
          .caps = one_sided_caps, .counted = FI_WRITE)
{
    constexpr int turns = 50;
    const Info info = find_info(hints_for({.caps = FI_RMA | FI_REMOTE_WRITE | FI_RMA_EVENT}).get());
    const auto on_endpoint = b.domain().open_counter();
    const auto on_region = b.domain().open_counter();
    const Window window{b, C, 8};
    CHECK_EQ(fi_mr_bind(window.mr(), &on_region->fid, FI_REMOTE_WRITE), 0);
    const Counted target{b, a, info.get(), on_endpoint.get(), FI_REMOTE_WRITE};
    a.detach();
    b.detach();

    std::uint64_t count = 0;
    using Look = std::function<bool(fid_cntr*)>;
    const Look by_reading = [&](fid_cntr* counter) { return fi_cntr_read(counter) == count; };
    const Look by_waiting = [&](fid_cntr* counter) { return fi_cntr_wait(counter, count, 0) == 0; };
    for (const Look& has_counted : {by_reading, by_waiting}) {
        for (fid_cntr* at_target : {on_endpoint.get(), on_region.get()}) {
            int prompt_turns = 0;
            for (int turn = 0; turn < turns; ++turn) {
                ++count;
                CHECK_EQ(fi_inject_write(a.ep(), &count, 8, C, 0, window.at().key), 0);
                int looks = 0;
                wait_until([&] {
                    ++looks;
                    const bool has_arrived = has_counted(at_target);
                    return has_counted(a.counter(FI_WRITE)) && has_arrived;
                });
                CHECK_EQ(cell_of(window.bytes()), count);
                prompt_turns += looks < 20 ? 1 : 0;
            }
            CHECK_GT(prompt_turns, turns / 2);
        }
    }
}

} // namespace weft::test
