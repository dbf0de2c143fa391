// A reset at each byte of a short conversation: in its handshake, its resumption and its close.
#include "relay.h"
#include "timeouts.h"

#include <thread>

namespace weft::test {
namespace {

constexpr const char* port_of_a = "20000";

// a reaches b by the host and port of a relay, as if through a tunnel. b reaches a directly.
struct Relayed {
    explicit Relayed(std::vector<Cut> cuts) : relay{b.name(), std::move(cuts)}
    {
        a.insert(a.name());
        const char* port = relay.listener().service();
        CHECK_EQ(fi_av_insertsvc(a.av(), "127.0.0.1", port, nullptr, 0, nullptr), 1);
        b.insert(a.name());
    }

    // The relay has to run meanwhile.
    void close_a()
    {
        std::atomic<bool> closed{false};
        a.detach();
        const std::jthread closer{[&] {
            a.close();
            closed = true;
        }};
        wait_until([&] { return closed.load(); });
    }

    Endpoint a{{.node = "127.0.0.1", .service = port_of_a}};
    Endpoint b{{.node = "127.0.0.1", .service = "20001"}};
    Relay relay;
};

// Runs the conversation undisturbed, to learn the length of its nth connection, and then with that
// one cut at each byte in each direction.
void cut_everywhere(std::size_t connection, void (*converse)(Relayed&))
{
    std::vector<Cut> cuts(connection + 1, {from_client, SIZE_MAX});
    std::array<std::size_t, 2> lengths{};
    {
        Relayed undisturbed{cuts};
        converse(undisturbed);
        for (const Direction direction : {from_client, from_server})
            lengths[direction] = undisturbed.relay.recording(connection, direction).size();
    }

    const std::size_t step = soaking() ? 1 : 29;
    for (const Direction direction : {from_client, from_server}) {
        const Note direction_note{"from", direction == from_client ? "client" : "server"};
        std::size_t made = 0;
        for (std::size_t after = (lengths[direction] - 1) % step; after < lengths[direction];
             after += step) {
            const Note note{"bytes before the cut", after};
            cuts.back() = {direction, after};
            Relayed relayed{cuts};
            CHECK_EQ(stderr_of([&] { converse(relayed); }), "");
            CHECK_EQ(relayed.b.counters().total(Counter::peers), 1);
            CHECK_EQ(relayed.b.counters().total(Counter::failures), 0);
            made += relayed.relay.cuts_made() - connection;
        }
        // An ACK may be late enough to miss its cut, but no part of a handshake.
        CHECK_GT(made, lengths[direction] / step / 2);
    }
}

void check_exchange(Relayed& relayed)
{
    const Op& from_a = relayed.a.send(B, 8, {.flags = FI_DELIVERY_COMPLETE});
    // b speaks as soon as it takes itself to be connected, which a may not yet know.
    wait_until([&] { return relayed.b.counters().total(Counter::peers) == 1; });
    const Op& from_b = relayed.b.send(A, 8, {.flags = FI_DELIVERY_COMPLETE});
    check_delivered(from_a, relayed.b.receive(8));
    check_delivered(from_b, relayed.a.receive(8));
}

void check_exchanges(Relayed& relayed, std::uint64_t count)
{
    for (const Endpoint* endpoint : {&relayed.a, &relayed.b})
        CHECK_EQ(endpoint->counters().total(Counter::messages_received), count);
}

} // namespace

TEST(a_reset_at_any_byte_of_first_contact_loses_nothing)
{
    enter_tcp_host();
    cut_everywhere(0, [](Relayed& relayed) {
        check_exchange(relayed);
        check_exchange(relayed);
        check_exchanges(relayed, 2);
        relayed.close_a();
    });
}

TEST(a_reset_at_any_byte_of_a_resumption_loses_nothing)
{
    enter_tcp_host();
    // A call from b would go around the relay.
    drop_tcp_packets(std::string{"tcp flags == syn tcp dport "} + port_of_a);
    cut_everywhere(1, [](Relayed& relayed) {
        check_exchange(relayed);
        relayed.relay.cut();
        check_exchange(relayed);
        check_exchanges(relayed, 2);
        relayed.close_a();
    });
}

TEST(a_reset_at_any_byte_of_a_close_is_no_death)
{
    enter_tcp_host();
    cut_everywhere(0, [](Relayed& relayed) {
        const Op& first = relayed.b.receive(inject_size, {.source = A});
        const Op& second = relayed.b.receive(inject_size, {.source = A});
        const Op& spare = relayed.b.receive(inject_size, {.source = A});
        const std::array last_words{&relayed.a.inject(B, 40), &relayed.a.inject(B, 8)};
        relayed.close_a();
        check_received(first, *last_words[0]);
        check_received(second, *last_words[1]);
        fails_with(FI_ESHUTDOWN, relayed.b.send(A, 8, {.flags = FI_DELIVERY_COMPLETE}));
        CHECK(!spare.done());
    });
}

} // namespace weft::test
