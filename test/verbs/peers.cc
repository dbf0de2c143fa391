// Peers that die, close, stop, crowd in or are strangers, and the socket that stays beside the
// link.
#include "soft_devices.h"
#include "stream.h"
#include "support/job.h"

#include <rdma/fi_tagged.h>
#include <sys/socket.h>
#include <unistd.h>

#include <cstdio>

namespace weft::test {
namespace {

// Aborts this process's end, which sends the other a reset.
void reset_own_connection()
{
    const sockaddr nowhere{AF_UNSPEC, {}};
    CHECK_EQ(::connect(await_tcp_connections(1).front(), &nowhere, sizeof nowhere), 0);
}

// Runs the body with a connected peer that closes when it is signalled.
void check_departure_is_not_a_move(
    const std::function<void(Endpoint& endpoint, fi_addr_t peer, Process& other)>& body)
{
    const std::string said = stderr_of([&] {
        Process other{[](const Channel& parent) {
            Endpoint endpoint;
            connect(endpoint, parent);
            parent.await();
        }};
        Endpoint endpoint;
        const fi_addr_t peer = connect(endpoint, other);
        check_stayed_on_verbs(endpoint);
        body(endpoint, peer, other);
        settle();
    });
    const Note note{"stderr", said};
    CHECK_EQ(said.find("goes over"), std::string::npos);
}

// Returns once bytes wait unread at this end of a connection to the port.
void await_unread_bytes(Role end, unsigned port)
{
    wait_until([&] {
        const std::string table = contents_of("/proc/net/tcp") + contents_of("/proc/net/tcp6");
        for (std::size_t at = 0; (at = table.find('\n', at)) != std::string::npos; ++at) {
            constexpr unsigned established = 1;
            unsigned near = 0, far = 0, state = 0, unread = 0;
            // NOLINTNEXTLINE(bugprone-unchecked-*): a line that does not fit leaves the state at 0.
            std::sscanf(&table[at], "%*d: %*[^:]:%x %*[^:]:%x %x %*x:%x", &near, &far, &state,
                        &unread);
            if ((end == Role::server ? near : far) == port && state == established && unread > 0)
                return true;
        }
        return false;
    });
}

// The address and the port of an rdma_cm listener that one of this process's threads has opened.
std::pair<std::string, std::string> own_listener(const SoftDevices& devices)
{
    const std::string listed = devices.run("rdma resource show cm_id state LISTEN");
    const auto word_after = [&](std::string_view label, std::size_t from) {
        const std::size_t at = listed.find(label, from) + label.size();
        return listed.substr(at, listed.find(' ', at) - at);
    };
    for (std::size_t at = 0; (at = listed.find(" pid ", at)) != std::string::npos; ++at) {
        if (access(("/proc/self/task/" + word_after(" pid ", at)).c_str(), F_OK) != 0)
            continue;
        const std::string source = word_after(" src-addr ", at);
        return {source.substr(0, source.rfind(':')), source.substr(source.rfind(':') + 1)};
    }
    fail("this process has no listener among these: " + listed);
}

} // namespace

TEST(a_reset_of_the_idle_socket_resumes_on_verbs)
{
    use_verbs();
    const std::size_t resets = soaking() ? 20 : 1;
    const auto reset_again_and_again = [&](Stream& stream) {
        for (std::size_t reset = 1; reset <= resets; ++reset) {
            stream.advance(Stream::cycle - 1);
            reset_own_connection();
            wait_until([&] { return on_verbs(stream.endpoint, Counter::reconnects) >= reset; });
            stream.drain();
        }
        stream.advance(1);
        stream.drain();
        check_stayed_on_verbs(stream.endpoint);
    };
    const auto said =
        run_stream(Role::server, resets * (Stream::cycle - 1) + 1, reset_again_and_again);
    CHECK_EQ(said[0] + said[1], "");
}

TEST(a_killed_peer_is_dead_and_no_line_speaks_of_tcp)
{
    use_verbs();
    check_departure_is_not_a_move([](Endpoint& endpoint, fi_addr_t peer, Process& other) {
        const Op& receive = endpoint.receive(8, {.source = peer});
        const Op& unmatched = endpoint.send(peer, zero_copy_sized);
        other.kill();
        const Op& late = endpoint.send(peer, 8, {.flags = FI_TRANSMIT_COMPLETE});
        for (const Op* op : {&receive, &unmatched, &late})
            fails_with(FI_ECONNRESET, *op);
        CHECK_EQ(endpoint.counters().total(Counter::failures), 1);
    });
}

TEST(a_closed_peer_is_not_dead_and_no_line_speaks_of_tcp)
{
    use_verbs();
    check_departure_is_not_a_move([](Endpoint& endpoint, fi_addr_t peer, Process& other) {
        const Op& receive = endpoint.receive(8, {.source = peer});
        other.signal();
        other.join();
        fails_with(FI_ESHUTDOWN, endpoint.send(peer, 8, {.flags = FI_DELIVERY_COMPLETE}));
        check_pending(receive);
        check_stayed_on_verbs(endpoint);
    });
}

TEST(a_stopped_receiver_is_not_dead_and_starves_no_other_peer)
{
    use_verbs();
    const Setting timeout{"FI_WEFT_TIMEOUT", "3"};
    constexpr std::size_t senders = 4;
    constexpr std::size_t size = 8 * KiB;
    constexpr std::size_t most = 1000;
    Process receiver{[](const Channel& parent) {
        Endpoint endpoint;
        for (std::size_t sender = 0; sender < senders; ++sender)
            connect(endpoint, parent);
        for (fi_addr_t sender = 0; sender < senders; ++sender) {
            const auto count = parent.read_value<std::size_t>();
            for (std::size_t i = 0; i < count; ++i)
                check_received(endpoint.receive(size, {.source = sender}), size, sender * most + i);
        }
        check_stayed_on_verbs(endpoint);
    }};
    const Endpoints endpoints{senders};
    for (Endpoint* endpoint : endpoints.all())
        CHECK_EQ(connect(*endpoint, receiver), 0);
    Endpoint bystander;

    receiver.stop();
    std::vector<const Op*> sends;
    for (std::size_t sender = 0; sender < senders; ++sender) {
        Endpoint& endpoint = *endpoints.all()[sender];
        std::size_t count = 0;
        for (; count < most; ++count) {
            Op& send = endpoint.outgoing(size, sender * most + count);
            const ssize_t result = fi_tsend(endpoint.ep(), send.data(), size, nullptr, 0, 0, &send);
            if (result == -FI_EAGAIN)
                break;
            CHECK_EQ(result, 0);
            sends.push_back(&send);
            endpoint.poll();
        }
        receiver.write_value(count);
    }

    check_pending(*sends.back());

    Endpoint& first = *endpoints.all()[0];
    const fi_addr_t other = first.insert(bystander.name());
    for (const Stopwatch stopped; stopped.elapsed() < Seconds{7}; sleep_ms(100))
        for (const std::size_t length : {std::size_t{8}, size, zero_copy_sized})
            check_delivered(first.send(other, length), bystander.receive(length));

    receiver.resume();
    for (const Op* send : sends)
        succeeds(*send);
    receiver.join();
    for (const Endpoint* endpoint : endpoints.all()) {
        check_stayed_on_verbs(*endpoint);
        CHECK_EQ(on_verbs(*endpoint, Counter::reconnects), 0);
    }
}

TEST(a_peer_that_fills_a_stopped_receivers_queue_and_dies_leaves_it_open_to_others)
{
    use_verbs();
    // Under this limit the queue holds 32 packets, and each peer still has credit for 4.
    constexpr std::size_t limit = 2 * MiB;
    constexpr std::size_t flooders = 16;
    constexpr std::size_t flood = 8;
    constexpr Envelope last_word{.tag = 1, .seed = 1};
    Process receiver{[&](const Channel& parent) {
        limit_locked_memory(limit);
        Endpoint endpoint;
        const fi_addr_t peer = connect(endpoint, parent);
        parent.write(endpoint.name());
        check_received(endpoint.receive(eager_sized, last_word), eager_sized, 1);
        succeeds(endpoint.send(peer, 8, last_word));
        CHECK_EQ(on_verbs(endpoint, Counter::reconnects), 0);
    }};
    Process flooder{[](const Channel& parent) {
        const Endpoints endpoints{flooders};
        const Name name = parent.read();
        for (Endpoint* endpoint : endpoints.all())
            succeeds(endpoint->send(endpoint->insert(name), 8, {.flags = FI_DELIVERY_COMPLETE}));
        parent.signal();
        parent.await();
        for (Endpoint* endpoint : endpoints.all()) {
            for (std::size_t i = 0; i < flood; ++i, endpoint->poll())
                endpoint->inject(0, 8);
        }
        await_receiver_not_ready();
        parent.signal();
        sleep_forever();
    }};
    Endpoint endpoint;
    const fi_addr_t peer = connect(endpoint, receiver);
    flooder.write(receiver.read());
    flooder.sleep_until_readable();
    flooder.await();
    receiver.stop();
    flooder.signal();
    flooder.sleep_until_readable();
    flooder.await();
    CHECK(flooder.kill());

    receiver.resume();
    succeeds(endpoint.send(peer, eager_sized, last_word));
    check_received(endpoint.receive(8, last_word), 8, 1);
    receiver.join();
    check_stayed_on_verbs(endpoint);
}

TEST(many_senders_share_one_receive_queue)
{
    use_verbs();
    constexpr std::size_t senders = 24;
    constexpr std::size_t messages = 50;
    static constexpr std::array<std::size_t, 5> sizes{8, 3'000, 0, 20'001, 40'000};
    Job{2,
        [](Rank& rank) {
            const Endpoints endpoints{rank.index == 0 ? 1 : senders};
            rank.introduce(endpoints.all());
            std::vector<const Op*> sends;
            for (std::size_t i = 0; i < messages; ++i) {
                const std::size_t size = sizes[i % sizes.size()];
                for (fi_addr_t sender = 1; sender <= senders; ++sender) {
                    const Envelope item{.source = sender, .seed = sender * messages + i};
                    if (rank.index == 0)
                        check_received(endpoints.all()[0]->receive(size, item), size, *item.seed);
                    else
                        sends.push_back(&endpoints.all()[sender - 1]->send(0, size, item));
                }
            }
            for (const Op* send : sends)
                succeeds(*send);
            rank.barrier();
            for (const Endpoint* endpoint : endpoints.all()) {
                check_stayed_on_verbs(*endpoint);
                CHECK_EQ(on_verbs(*endpoint, Counter::reconnects), 0);
            }
        }}
        .join();
}

TEST(two_endpoints_that_connect_to_each_other_at_once_meet_on_verbs)
{
    use_verbs();
    const auto meet_at_once = [] {
        Endpoint a;
        Endpoint b;
        introduce({&a, &b});
        const Op& from_a = a.send(B, eager_sized);
        const Op& from_b = b.send(A, eager_sized);
        check_delivered(from_a, b.receive(eager_sized));
        check_delivered(from_b, a.receive(eager_sized));
        for (const Endpoint* endpoint : {&a, &b}) {
            check_stayed_on_verbs(*endpoint);
            CHECK_EQ(on_verbs(*endpoint, Counter::peers), 1);
        }
    };
    for (int round = 0; round < (soaking() ? 40 : 1); ++round)
        CHECK_EQ(stderr_of(meet_at_once), "");
}

TEST(an_active_side_that_is_stopped_for_12_s_after_its_proof_still_gets_verbs)
{
    const SoftDevices devices{"net0"};
    Process passive{[](const Channel& parent) {
        Endpoint endpoint;
        parent.write(endpoint.name());
        parent.sleep_until_readable();
        check_received(endpoint.receive(8), 8, 1);
        check_stayed_on_verbs(endpoint);
    }};
    const Name name = passive.read();
    passive.stop();
    Process active{[&](const Channel&) {
        Endpoint endpoint;
        succeeds(
            endpoint.send(endpoint.insert(name), 8, {.flags = FI_DELIVERY_COMPLETE, .seed = 1}));
        CHECK_EQ(on_verbs(endpoint, Counter::messages_sent), 1);
    }};

    // The two take turns, for the hello, the challenge and the proof.
    for (const Role reader : {Role::server, Role::client, Role::server}) {
        await_unread_bytes(reader, port_in(name));
        (reader == Role::server ? active : passive).stop();
        (reader == Role::server ? passive : active).resume();
    }
    sleep_ms(12'000);
    active.resume();
    active.join();
    passive.signal();
    passive.join();
}

TEST(a_connect_request_without_the_token_is_rejected_and_counted)
{
    const SoftDevices devices{"net0"};
    Process other{[](const Channel& parent) {
        Endpoint endpoint;
        const fi_addr_t peer = connect_as(Role::server, endpoint, parent);
        check_received(endpoint.receive(8, {.source = peer}), 8, 1);
    }};
    Endpoint endpoint;
    const fi_addr_t peer = connect_as(Role::client, endpoint, other);
    const auto [address, port] = own_listener(devices);

    CHECK_CONTAINS(devices.run("rping -c -C 1 -a " + address + " -p " + port), "REJECTED");
    wait_until([&] { return on_verbs(endpoint, Counter::strangers) > 0; });
    CHECK_EQ(on_verbs(endpoint, Counter::strangers), 1);
    CHECK_EQ(on_verbs(endpoint, Counter::peers), 1);
    succeeds(endpoint.send(peer, 8, {.seed = 1}));
    other.join();
    check_stayed_on_verbs(endpoint);
}

} // namespace weft::test
