// Receive and transmit contexts that several endpoints share.
#include "support/counting.h"

namespace weft::test {

namespace {

constexpr fi_addr_t sender_address = C;

// Two endpoints on one srx, which a sender knows as A and B. They know it as C.
struct ReceivePool {
    // Posts to the srx. The operation is the sender's only so that it has an owner.
    Op& receive(std::size_t capacity, const Envelope& envelope = {})
    {
        Op& op = sender.incoming(capacity);
        start_receive_through(srx.get(), op, envelope);
        return op;
    }

    void open_members()
    {
        for (int i = 0; i < 2; ++i)
            members.emplace_back(domain, Sharing{.av = av.get(), .srx = srx.get()});
        for (const Endpoint* inserter : {&members[0], &sender})
            for (const Endpoint* known : {&members[0], &members[1], &sender})
                inserter->insert(known->name());
    }

    Op& send_ahead(fi_addr_t to, std::size_t size, std::uint64_t tag)
    {
        Op& send = sender.send(to, size, {.tag = tag});
        wait_until([&] { return finishes(receive(0, {.tag = tag, .flags = FI_PEEK})).err == 0; });
        return send;
    }

    void check_came_to(fi_addr_t member, const Op& send, const Op& receive, Where where = {})
    {
        const Completion& entry = check_delivered(send, receive, where);
        CHECK_EQ(entry.queue, members[member].receive_cq());
        CHECK_EQ(entry.source, sender_address);
    }

    Endpoint sender;
    std::shared_ptr<const Domain> domain =
        std::make_shared<const Domain>(Options{.counted = FI_RECV});
    Owned<fid_av> av = domain->open_av();
    Owned<fid_ep> srx = domain->open_srx();
    std::deque<Endpoint> members;
};

struct OpenReceivePool : ReceivePool {
    OpenReceivePool() { open_members(); }
};

} // namespace

TEST_ON_EACH_LINK(shared_receives_serve_every_endpoint_in_the_order_posted_and_complete_there)
{
    ReceivePool pool;
    std::deque<const Op*> posted;
    for (int i = 0; i < 9; ++i)
        posted.push_back(&pool.receive(rendezvous_sized()));
    pool.open_members();
    for_each_protocol([&](std::size_t size) {
        for (const fi_addr_t member : {B, A, B}) {
            pool.check_came_to(member, pool.sender.send(member, size), *posted.front());
            posted.pop_front();
        }
    });
    check_counts(pool.members[A].counter(FI_RECV), 3);
    check_counts(pool.members[B].counter(FI_RECV), 6);

    for (Endpoint& member : pool.members)
        check_delivered(member.send(sender_address, eager_sized), pool.sender.receive(eager_sized));
    pool.members[A].start_send(pool.members[A].outgoing(8, 1), B);
    CHECK_EQ(check_received(pool.receive(8), 8, 1).source, A);
}

TEST_ON_EACH_LINK(
    messages_that_wait_at_any_endpoint_are_peeked_claimed_and_received_through_the_srx)
{
    OpenReceivePool pool;
    for_each_protocol([&](std::size_t size) {
        const Op& first = pool.send_ahead(B, size, 1);
        const Op& second = pool.send_ahead(A, size, 2);
        const Op& third = pool.send_ahead(B, size, 3);

        Op& claim = pool.receive(0, {.ignore = any_tag, .flags = FI_PEEK | FI_CLAIM});
        CHECK_EQ(succeeds(claim).tag, 1);
        CHECK_EQ(succeeds(claim).queue, pool.members[B].receive_cq());
        pool.check_came_to(A, second, pool.receive(size, {.ignore = any_tag}));
        pool.check_came_to(B, third, pool.receive(size, {.ignore = any_tag}));
        claim.reuse(size);
        start_receive_through(pool.srx.get(), claim, {.flags = FI_CLAIM});
        pool.check_came_to(B, first, claim);
    });
}

TEST_ON_EACH_LINK(a_cancel_or_a_missed_peek_on_an_srx_goes_to_its_first_endpoint)
{
    OpenReceivePool pool;
    for (const fi_addr_t first : {A, B}) {
        fid_cq* queue = pool.members[first].receive_cq();
        CHECK_EQ(fails_with(FI_ENOMSG, pool.receive(0, {.flags = FI_PEEK})).queue, queue);
        Op& cancelled = pool.receive(8);
        CHECK_EQ(fi_cancel(&pool.srx->fid, &cancelled), 0);
        CHECK_EQ(fails_with(FI_ECANCELED, cancelled).queue, queue);
        pool.check_came_to(B, pool.sender.send(B, 8), pool.receive(8));
        check_blank(cancelled.buffer);
        CHECK_EQ(fi_cntr_readerr(pool.members[first].counter(FI_RECV)), 1);
        pool.members[first].close();
    }
}

TEST_ON_EACH_LINK(a_shared_multi_receive_packs_the_messages_of_every_endpoint)
{
    OpenReceivePool pool;
    const std::array sizes{inject_sized, rendezvous_sized(), eager_sized, inject_sized};
    const Op& buffer = pool.receive(sizes[0] + sizes[1] + sizes[2] + sizes[3],
                                    {.flags = FI_MULTI_RECV, .tagged = false});
    std::size_t offset = 0;
    for (std::size_t i = 0; i < sizes.size(); ++i) {
        const Op& send = pool.sender.send(i % 2, sizes[i], untagged);
        wait_until([&] { return buffer.entries.size() > i; });
        const Completion& entry = buffer.entries[i];
        CHECK_EQ(entry.queue, pool.members[i % 2].receive_cq());
        CHECK_EQ(entry.len, sizes[i]);
        CHECK_EQ(entry.buf, &buffer.buffer[offset]);
        check_pattern(ByteView{buffer.buffer}.subspan(offset, sizes[i]), send.seed);
        offset += sizes[i];
    }
    succeeds(buffer);
}

TEST_ON_EACH_LINK(a_shared_directed_receive_is_met_at_any_endpoint_and_fails_once_with_its_peer)
{
    Process victim{[](const Channel& parent) {
        Endpoint endpoint;
        parent.write(endpoint.name());
        for (std::uint64_t seed = 0; seed < 2; ++seed)
            succeeds(endpoint.send(endpoint.insert(parent.read()), 8, {.seed = seed}));
        poll_forever();
    }};
    OpenReceivePool pool;
    const fi_addr_t peer = pool.members[A].insert(victim.read());
    const Op& bystander = pool.send_ahead(A, 8, 0);
    for (const fi_addr_t member : {A, B}) {
        const Op& receive = pool.receive(8, {.source = peer});
        victim.write(pool.members[member].name());
        const Completion& entry = check_received(receive, 8, member);
        CHECK_EQ(entry.source, peer);
        CHECK_EQ(entry.queue, pool.members[member].receive_cq());
    }

    const Op& aimed = pool.receive(8, {.source = peer});
    const Op& wildcard = pool.receive(8, {.tag = 1});
    CHECK(victim.kill());
    fails_with(FI_ECONNRESET, aimed);
    CHECK_EQ(fi_cntr_readerr(pool.members[A].counter(FI_RECV)) +
                 fi_cntr_readerr(pool.members[B].counter(FI_RECV)),
             1);
    check_pending(wildcard);
    pool.check_came_to(B, pool.sender.send(B, 8, {.tag = 1}), wildcard);
    pool.check_came_to(A, bystander, pool.receive(8, {.source = sender_address}));
}

TEST_ON_EACH_LINK(closing_an_endpoint_cancels_only_the_shared_receive_that_it_was_filling)
{
    constexpr std::size_t long_message = 32 * MiB;
    OpenReceivePool pool;
    const Op& waiting = pool.receive(8, {.source = sender_address});
    const Op& kept = pool.send_ahead(A, rendezvous_sized(), 1);
    pool.send_ahead(B, eager_sized, 2);
    const Op& cut_short = pool.send_ahead(B, long_message, 3);
    const Op& filling = pool.receive(long_message, {.tag = 3});
    pool.members[B].close();
    fails_with(FI_ECANCELED, filling);
    finishes(cut_short);

    pool.check_came_to(A, kept, pool.receive(rendezvous_sized(), {.tag = 1}));
    pool.check_came_to(A, pool.sender.send(A, 8), waiting);
    finishes(pool.receive(0, {.tag = 2, .flags = FI_PEEK | FI_DISCARD})); // Found or not.
}

TEST_ON_EACH_LINK(endpoints_on_an_stx_keep_their_own_names_and_completions)
{
    const auto domain = std::make_shared<const Domain>(Options{.counted = FI_SEND});
    const Owned<fid_stx> stx = domain->open_stx();
    Endpoint a{domain, {.stx = stx.get()}};
    Endpoint b{domain, {.stx = stx.get()}};
    Endpoint c;
    introduce({&a, &b, &c});
    for_each_protocol([&](std::size_t size) {
        for (Endpoint* sender : {&a, &b, &b}) {
            const Op& send = sender->send(C, size);
            CHECK_EQ(check_delivered(send, c.receive(size)).source, sender == &a ? A : B);
            CHECK_EQ(succeeds(send).queue, sender->send_cq());
        }
        check_delivered(c.send(A, size), a.receive(size));
    });
    check_counts(a.counter(FI_SEND), 3);
    check_counts(b.counter(FI_SEND), 6);
    a.close();
    check_delivered(b.send(C, eager_sized), c.receive(eager_sized));
}

TEST_ON_EACH_LINK(shared_receives_are_directed_as_the_domain_says_and_by_any_address_of_the_peer)
{
    ReceivePool pool;
    fid_ep* plain = nullptr;
    CHECK_EQ(fi_srx_context(pool.domain->domain.get(), nullptr, &plain, nullptr), 0);
    pool.srx.reset(plain);
    pool.open_members();
    const fi_addr_t again = pool.members[A].insert(pool.sender.name());
    const Op& elsewhere = pool.receive(8, {.source = B});
    const Op& first = pool.receive(8, {.source = sender_address});
    const Op& second = pool.receive(8, {.source = again});
    check_delivered(pool.sender.send(A, 8), first);
    check_delivered(pool.sender.send(A, 8), second);
    check_pending(elsewhere);
}

TEST_ON_EACH_LINK(an_initiator_that_gives_up_on_a_peer_at_close_leaves_its_siblings_peers_alone)
{
    const auto serve = [](const Channel& parent) {
        Endpoint target{{.caps = one_sided_caps}};
        const Window window{target, 0, 8};
        parent.write(target.name());
        announce(window.at(), parent);
        parent.await();
    };
    std::array<Process, 2> targets{Process{serve}, Process{serve}};
    const Setting timeout{"FI_WEFT_TIMEOUT", "200ms"};
    const auto domain =
        std::make_shared<const Domain>(Options{.caps = FI_ATOMIC | FI_READ | FI_WRITE});
    const Owned<fid_stx> stx = domain->open_stx();
    const Owned<fid_av> av = domain->open_av();
    const Owned<fid_cq> cq = domain->open_cq();
    std::deque<Endpoint> initiators;
    const Op* last = nullptr;
    for (Process& target : targets) {
        Endpoint& initiator = initiators.emplace_back(
            domain, Sharing{.av = av.get(), .cq = cq.get(), .stx = stx.get()});
        const Place place = learn_window(initiator.insert(target.read()), target);
        succeeds(fetch_add(initiator, place));
        target.stop();
        last = &fetch_add(initiator, place, FI_MAX); // which no adapter serves by itself
    }
    CHECK_CONTAINS(stderr_of([&] { initiators[0].close(); }), "gives up");
    targets[1].resume();
    succeeds(*last);
    for (Process& target : targets) {
        target.resume();
        target.signal();
        target.join();
    }
}

// As MPICH opens one for each window.
TEST_ON_EACH_LINK(initiators_on_an_stx_share_a_thread_and_a_connection_but_not_their_counters)
{
    Endpoint target{{.caps = one_sided_caps}};
    const Window window{target, 0, rendezvous_sized()};
    const auto domain = std::make_shared<const Domain>(
        Options{.caps = FI_RMA | FI_ATOMIC | FI_READ | FI_WRITE, .counted = FI_READ | FI_WRITE});
    const Owned<fid_stx> stx = domain->open_stx();
    const Owned<fid_av> av = domain->open_av();
    const Owned<fid_cq> cq = domain->open_cq();
    CHECK_EQ(fi_av_insert(av.get(), target.name().data(), 1, nullptr, 0, nullptr), 1);

    const auto write_and_read_back = [&](Endpoint& initiator, std::size_t size) {
        const Op& written = write(initiator, window.at(), size);
        const Op& copy = read(initiator, window.at(), size);
        succeeds(written);
        succeeds(copy);
        check_same(copy.buffer, written.buffer);
    };
    std::deque<Endpoint> initiators;
    std::size_t threads = 0;
    for (std::size_t i = 0; i < 6; ++i) {
        Endpoint& added = initiators.emplace_back(
            domain, Sharing{.av = av.get(), .cq = cq.get(), .stx = stx.get()});
        for (std::size_t round = 0; round <= i; ++round)
            write_and_read_back(added, round % 2 == 0 ? inject_sized : rendezvous_sized());
        if (i == 0)
            threads = thread_count();
    }
    CHECK_EQ(thread_count(), threads);
    CHECK_EQ(target.counters().total(Counter::peers), 1);
    for (std::size_t i = 0; i < initiators.size(); ++i)
        for (const std::uint64_t kind : {FI_READ, FI_WRITE})
            check_counts(initiators[i].counter(kind), i + 1);

    // The first goes, with a write and a read under way, and the others carry on.
    Op& parting = write(initiators[0], window.at(), rendezvous_sized());
    Op& dropped = read(initiators[0], window.at(), rendezvous_sized());
    initiators[0].close();
    parting.scribble();
    std::ranges::copy(blank(dropped.size()), dropped.data());
    wait_until(
        [&] { return std::ranges::equal(window.bytes(), pattern(parting.size(), parting.seed)); });
    for_each_protocol([&](std::size_t size) { write_and_read_back(initiators[1], size); });
    check_blank(dropped.buffer);
    check_counts(initiators[1].counter(FI_WRITE), 5);
    window.check_guards();
}

} // namespace weft::test
