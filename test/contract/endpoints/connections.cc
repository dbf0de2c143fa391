// What an established connection carries, and how it ends.
#include "fixture.h"

#include "support/usage.h"

#include <rdma/fi_atomic.h>
#include <rdma/fi_tagged.h>

#include <algorithm>

namespace weft::test {
namespace {

constexpr Options one_sided{.caps = one_sided_caps};

// Zeroed memory that the other side may reach.
struct Target {
    Target(const Side& owner, std::size_t size)
        : bytes(size), region{open_region(owner.domain(), std::array{iovec{bytes.data(), size}})}
    {}

    Bytes bytes;
    Owned<fid_mr> region;
    const std::uint64_t key = fi_mr_key(region.get());
};

Op& write_to(Side& side, std::uint64_t key, std::size_t size)
{
    Op& op = side.outgoing(size);
    post([&] { return fi_write(side.ep(), op.data(), size, nullptr, side.peer, 0, key, &op); });
    return op;
}

Op& read_from(Side& side, std::uint64_t key, std::size_t size)
{
    Op& op = side.incoming(size);
    post([&] { return fi_read(side.ep(), op.data(), size, nullptr, side.peer, 0, key, &op); });
    return op;
}

Op& add_one(Side& side, std::uint64_t key)
{
    static constexpr std::uint64_t one = 1;
    Op& op = side.incoming(sizeof one);
    post([&] {
        return fi_fetch_atomic(side.ep(), &one, 1, nullptr, op.data(), nullptr, side.peer, 0, key,
                               FI_UINT64, FI_SUM, &op);
    });
    return op;
}

void check_word(ByteView bytes, std::uint64_t value, Where where = {})
{
    check_same(bytes, {reinterpret_cast<const std::uint8_t*>(&value), sizeof value}, where);
}

// With a new connection, from the caller and then from the acceptor.
void in_each_direction(const std::function<void(Side& from, Side& to)>& body)
{
    for_each_role([&](Role role) {
        Duo duo{FI_EP_MSG, one_sided};
        role == Role::client ? body(duo.a, duo.b) : body(duo.b, duo.a);
    });
}

// After FI_SHUTDOWN.
void check_ended(Side& side, int error, Where where = {})
{
    CHECK_EQ(side.try_send(side.outgoing(8)), -FI_ENOTCONN);
    CHECK_EQ(fi_inject_write(side.ep(), "", 1, 0, 0, 1), -FI_ENOTCONN);
    fails_with(error, side.receive(8, {.tag = 99}), where);
    fails_with(error, side.receive(8, untagged), where);
    side.events.check_empty(where);
}

enum class Fate { open, closed, replaced }; // Of the listener.

// The acceptor makes no call meanwhile, and may be stopped as well.
void check_reset_is_survived(Fate fate, bool is_stopped)
{
    enter_private_host();
    const Setting tcp{"FI_WEFT_LINKS", "tcp"};
    Process child{[&](const Channel& parent) {
        const SharedDomain domain = domain_for(
            FI_EP_MSG, {.addr_format = FI_SOCKADDR_IN, .node = "127.0.0.1", .service = "7000"});
        std::optional<Listener> listener{domain};
        parent.write(listener->name);
        const auto acceptor = listener->admit_next();
        if (fate == Fate::closed)
            listener->close();
        else if (fate == Fate::replaced)
            listener.emplace(domain);
        check_received(acceptor->receive(8), 8, 1);
        const Op& receive = acceptor->receive(eager_sized);
        parent.signal();
        parent.sleep_until_readable();
        check_received(receive, eager_sized, 2);
        listener->events.check_empty();
    }};
    Side caller{domain_for(FI_EP_MSG, {.addr_format = FI_SOCKADDR_IN})};
    caller.connect(child.read());
    caller.expect(FI_CONNECTED);
    succeeds(caller.send(8, {.seed = 1}));
    child.await();

    if (is_stopped)
        child.stop();
    reset_connections();
    const Op& send = caller.send(eager_sized, {.flags = FI_DELIVERY_COMPLETE, .seed = 2});
    const Stopwatch away; // For longer than a port must refuse calls to be taken for dead.
    wait_until([&] { return away.elapsed() > Seconds{0.55}; });
    child.resume();
    succeeds(send);
    caller.events.check_empty();
    child.signal();
    child.join();
}

} // namespace

TEST_ON_EACH_LINK(a_connection_carries_messages_of_every_protocol)
{
    in_each_direction([](Side& from, Side& to) {
        from.peer = 12345; // Addresses mean nothing here.
        exchange(from, to, 0);
        for_each_path([&](Arrival arrival, std::size_t size) {
            for (const bool tagged : {false, true}) {
                const Envelope wanted{.tag = size, .source = 54321, .tagged = tagged};
                const std::uint64_t held = to.count(Counter::unexpected);
                Op& receive = to.incoming(size + 1);
                if (arrival == Arrival::expected)
                    CHECK_EQ(to.try_receive(receive, wanted), 0);
                const Op& send = from.send(size, {.tag = size, .data = ~size, .tagged = tagged});
                if (arrival == Arrival::unexpected) {
                    to.await_count(Counter::unexpected, held + 1);
                    CHECK_EQ(to.try_receive(receive, wanted), 0);
                }
                const Completion& entry = check_delivered(send, receive);
                CHECK_EQ(entry.flags, FI_RECV | FI_REMOTE_CQ_DATA | (tagged ? FI_TAGGED : FI_MSG));
                CHECK_EQ(entry.data, ~size);
                CHECK_EQ(entry.tag, tagged ? size : 0);
            }
        });
        CHECK_GT(from.count(Counter::rendezvous), 0);
    });
}

TEST_ON_EACH_LINK(a_connection_keeps_order_and_offers_the_other_kinds_of_receive)
{
    Duo duo{FI_EP_MSG};
    const std::array sizes{inject_sized, rendezvous_sized(), std::size_t{0}, eager_sized};
    std::vector<const Op*> sends;
    sends.reserve(12);
    for (std::size_t i = 0; i < 12; ++i)
        sends.push_back(&duo.a.send(sizes[i % sizes.size()], {.tag = i}));
    for (const Op* send : sends)
        check_delivered(*send, duo.b.receive(send->size(), {.ignore = any_tag}));

    const Op& multi = duo.b.receive(300, {.flags = FI_MULTI_RECV, .tagged = false});
    for (std::uint64_t seed = 0; seed < 3; ++seed)
        CHECK_EQ(fi_inject(duo.a.ep(), pattern(100, seed).data(), 100, 0), 0);
    succeeds(multi);
    for (std::uint64_t seed = 0; seed < 3; ++seed)
        check_pattern(ByteView{multi.buffer}.subspan(100 * seed, 100), seed);

    const Op& send = duo.a.send(eager_sized, {.tag = 5, .flags = FI_DELIVERY_COMPLETE});
    succeeds(send);
    CHECK_EQ(succeeds(duo.b.receive(0, {.tag = 5, .flags = FI_PEEK})).len, eager_sized);
    const Op& cut = duo.b.receive(10, {.tag = 5});
    CHECK_EQ(fails_with(FI_ETRUNC, cut).olen, eager_sized - 10);
    check_pattern(cut.buffer, send.seed);

    Op& unwanted = duo.b.receive(8);
    CHECK_EQ(fi_cancel(&duo.b.id(), &unwanted), 0);
    fails_with(FI_ECANCELED, unwanted);
}

TEST_ON_EACH_LINK(a_connection_carries_writes_reads_and_atomics)
{
    in_each_direction([](Side& from, Side& to) {
        from.peer = 12345;
        for_each_protocol([&](std::size_t size) {
            const Target target{to, size};
            const Op& written = write_to(from, target.key, size);
            succeeds(written);
            const Op& fetched = read_from(from, target.key, size);
            succeeds(fetched);
            check_pattern(fetched.buffer, written.seed);
            check_pattern(target.bytes, written.seed);
        });
        const Target word{to, 8};
        for (std::uint64_t before = 0; before < 3; ++before) {
            const Op& addition = add_one(from, word.key);
            succeeds(addition);
            check_word(addition.buffer, before);
        }
        check_word(word.bytes, 3);

        fails_with(FI_EKEYREJECTED, read_from(from, word.key + 1, 8));
        exchange(from, to);
    });
}

TEST_ON_EACH_LINK(shutdown_delivers_what_was_accepted_and_cancels_receives)
{
    in_each_direction([](Side& leaver, Side& stayer) {
        const Target target{stayer, eager_sized};
        const Op& awaited = stayer.receive(rendezvous_sized(), {.tag = 1});
        const Op& in_vain = stayer.receive(8, {.tag = 2});
        const std::array cancelled{&leaver.receive(8), &leaver.receive(8, untagged)};

        const Op& large = leaver.send(rendezvous_sized(), {.tag = 1});
        const Op& written = write_to(leaver, target.key, eager_sized);
        const std::array early{&leaver.send(inject_sized), &leaver.send(eager_sized)};
        CHECK_EQ(fi_shutdown(leaver.ep(), 0), 0);
        leaver.poll();
        for (const Op* receive : cancelled) {
            CHECK(receive->done());
            fails_with(FI_ECANCELED, *receive);
        }
        CHECK_EQ(leaver.try_send(leaver.outgoing(8)), -FI_ENOTCONN);

        stayer.expect(FI_SHUTDOWN);
        leaver.expect(FI_SHUTDOWN);
        check_received(awaited, large);
        check_pattern(target.bytes, written.seed);
        fails_with(FI_ESHUTDOWN, in_vain);
        for (const Op* send : early)
            check_received(stayer.receive(send->size()), *send);
        check_ended(stayer, FI_ESHUTDOWN);
        leaver.close();
        stayer.events.check_empty();
    });
}

TEST_ON_EACH_LINK(two_shutdowns_that_cross_give_each_side_one_event)
{
    for (int round = 0; round < (soaking() ? 100 : 3); ++round) {
        Duo duo{FI_EP_MSG};
        exchange(duo.a, duo.b);
        for (const Side* side : {&duo.a, &duo.b, &duo.a})
            CHECK_EQ(fi_shutdown(side->ep(), 0), 0);
        for (const Side* side : {&duo.a, &duo.b}) {
            side->expect(FI_SHUTDOWN);
            side->events.check_empty();
        }
    }
}

TEST_ON_EACH_LINK(a_peer_that_closes_is_reported_with_no_completion_queue_read)
{
    in_each_direction([](Side& leaver, Side& stayer) {
        const Op& in_vain = stayer.receive(8, {.tag = 1});
        stayer.detach();
        const Op& last_words = leaver.send(eager_sized);
        leaver.close();
        stayer.expect(FI_SHUTDOWN);

        stayer.attach();
        fails_with(FI_ESHUTDOWN, in_vain);
        check_received(stayer.receive(eager_sized), last_words);
        check_ended(stayer, FI_ESHUTDOWN);
    });
}

TEST_ON_EACH_LINK(a_killed_peer_is_reported_and_fails_what_was_under_way)
{
    for_each_role([](Role role) {
        Process child{[&](const Channel& parent) {
            const auto side = reach(parent, opposite(role), FI_EP_MSG);
            succeeds(side->send(eager_sized, {.tag = 1, .seed = 1}));
            side->send(rendezvous_sized(), {.tag = 2});
            poll_forever();
        }};
        const auto side = reach(child, role, FI_EP_MSG, one_sided);
        Duo bystanders{FI_EP_MSG};
        const Op& in_vain = side->receive(8, untagged);
        const Op& unmatched = side->send(rendezvous_sized());
        side->await_count(Counter::unexpected, 2);

        side->detach();
        CHECK(child.kill());
        side->expect(FI_SHUTDOWN);
        side->attach();
        fails_with(FI_ECONNRESET, in_vain);
        fails_with(FI_ECONNRESET, unmatched);
        check_received(side->receive(eager_sized, {.tag = 1}), eager_sized, 1);
        fails_with(FI_ECONNRESET, side->receive(rendezvous_sized(), {.tag = 2}));
        check_ended(*side, FI_ECONNRESET);
        exchange(bystanders.a, bystanders.b);
    });
}

TEST_ON_EACH_LINK(a_peers_last_message_does_not_come_with_the_error_of_the_next_receive)
{
    Duo duo{FI_EP_MSG};
    const Op& last = duo.a.receive(8);
    const Op& spare = duo.a.receive(8);
    const Op& sent = duo.b.send(8);
    const Stopwatch since_close;
    duo.b.close();
    check_received(last, sent);
    fails_with(FI_ESHUTDOWN, spare);
    CHECK_GE(since_close.elapsed().count(), 0.1);
}

TEST(a_connection_whose_peer_is_out_of_reach_ends_at_the_timeout)
{
    enter_private_host();
    const Setting tcp{"FI_WEFT_LINKS", "tcp"};
    const Setting timeout{"FI_WEFT_TIMEOUT", "300ms"};
    Duo duo{FI_EP_MSG};
    exchange(duo.a, duo.b);
    const Op& in_vain = duo.a.receive(8);
    stderr_of([&] {
        drop_tcp_packets();
        reset_connections();
        duo.a.expect(FI_SHUTDOWN);
        duo.b.expect(FI_SHUTDOWN);
    });
    CHECK_NE(finishes(in_vain).err, 0);
    CHECK_EQ(duo.a.try_send(duo.a.outgoing(8)), -FI_ENOTCONN);
}

// The send has completed, so no entry can tell of its loss.
TEST(a_connection_that_times_out_with_data_in_flight_says_so)
{
    enter_private_host();
    const Setting tcp{"FI_WEFT_LINKS", "tcp"};
    const Setting timeout{"FI_WEFT_TIMEOUT", "300ms"};
    Duo duo{FI_EP_MSG};
    exchange(duo.a, duo.b);
    drop_tcp_packets();
    const std::string said = stderr_of([&] {
        succeeds(duo.a.send(8));
        reset_connections();
        duo.a.expect(FI_SHUTDOWN);
        duo.b.expect(FI_SHUTDOWN);
    });
    CHECK_CONTAINS(said, "may have missed messages: it has been out of reach");
}

// Nothing reaches the closer, so a close that waited for any answer would give up and say so.
TEST(closing_a_remote_connection_waits_for_its_data_but_not_for_its_goodbye)
{
    enter_private_host();
    const OtherHost other;
    other.lay_wire();
    const Setting links{"FI_WEFT_LINKS", "tcp"};
    const Setting wire{"FI_WEFT_IFACE", "wire"};
    const Setting timeout{"FI_WEFT_TIMEOUT", "1s"};
    for (const bool has_data : {false, true}) {
        Process client{[&](const Channel& server) {
            other.enter();
            const auto side = reach(server, Role::client, FI_EP_MSG);
            check_received(side->receive(8), 8, 1);
            const Op& in_vain = side->receive(8, {.tag = 1});
            succeeds(side->send(8, {.seed = 2}));
            side->expect(FI_SHUTDOWN);
            fails_with(FI_ESHUTDOWN, in_vain);
        }};
        const auto side = reach(client, Role::server, FI_EP_MSG);
        succeeds(side->send(8, {.seed = 1}));
        check_received(side->receive(8), 8, 2);
        wait_until([] { return list_connections().find("timer:(on") == std::string::npos; });
        drop_tcp_packets();
        if (has_data)
            side->send(8);
        const std::string said = stderr_of([&] { side->close(); });
        CHECK_EQ(said.empty(), !has_data);
        pass_tcp_packets();
        client.join();
    }
}

// The listener has long gone, so the two must find each other without it.
TEST(a_connection_that_is_reset_in_mid_stream_loses_nothing_and_makes_no_event)
{
    constexpr std::size_t size = 4 * MiB;
    enter_private_host();
    const Setting tcp{"FI_WEFT_LINKS", "tcp"};
    for (const std::string buffer : {"rmem", "wmem"}) // So that most of a message is yet to come.
        set_network_parameter("ipv4/tcp_" + buffer, "4096 131072 131072");

    in_each_direction([](Side& from, Side& to) {
        const Target word{to, 8};
        const Bytes untouched = blank(8);
        const std::uint64_t rounds = soaking() ? 100 : 3;
        std::uint64_t cut_short = 0;
        for (std::uint64_t round = 0; round < rounds; ++round) {
            const Op& receive = to.receive(size);
            const Op& send = from.send(size);
            const Op& addition = add_one(from, word.key);
            const Op& reply = to.send(eager_sized);
            const ByteView bytes{receive.buffer};
            wait_until([&] { return !std::ranges::equal(bytes.first(8), untouched); });
            reset_connections();
            cut_short += std::ranges::equal(bytes.last(8), untouched) ? 1 : 0;

            check_delivered(send, receive);
            check_delivered(reply, from.receive(eager_sized));
            succeeds(addition);
            check_word(addition.buffer, round);
            exchange(from, to);
        }
        CHECK_GT(cut_short, 0);
        check_word(word.bytes, rounds);
        for (const Side* side : {&from, &to}) {
            CHECK_GE(side->count(Counter::reconnects), rounds);
            side->events.check_empty();
        }
    });
}

TEST(a_reset_is_survived_by_an_acceptor_that_computes_with_its_listener_closed)
{
    check_reset_is_survived(Fate::closed, false);
}

TEST(a_reset_is_survived_by_an_acceptor_that_is_stopped_with_its_listener_open)
{
    check_reset_is_survived(Fate::open, true);
}

// Its port refuses the caller, and it cannot call back, so it looks dead.
TEST(a_reset_ends_a_connection_whose_acceptor_is_stopped_with_its_listener_closed)
{
    enter_private_host();
    const Setting tcp{"FI_WEFT_LINKS", "tcp"};
    Process child{[&](const Channel& parent) {
        Listener listener;
        parent.write(listener.name);
        const auto acceptor = listener.admit_next();
        listener.close();
        parent.signal();
        acceptor->expect(FI_SHUTDOWN);
    }};
    Side caller{domain_for(FI_EP_MSG)};
    caller.connect(child.read());
    caller.expect(FI_CONNECTED);
    child.await();
    child.stop();
    const Op& send = caller.send(eager_sized, {.flags = FI_DELIVERY_COMPLETE});
    reset_connections();
    caller.expect(FI_SHUTDOWN);
    fails_with(FI_ECONNRESET, send);
    child.resume();
    child.join();
}

TEST(a_reset_is_survived_by_an_acceptor_that_is_stopped_with_its_listener_replaced)
{
    check_reset_is_survived(Fate::replaced, true);
}

} // namespace weft::test
