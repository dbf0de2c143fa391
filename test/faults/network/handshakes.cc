// First handshakes that the test passes on by hand, so that a reset comes at the worst moment.
#include "relay.h"
#include "timeouts.h"
#include "wire/handshake.h"

namespace weft::test {
namespace {

// Takes a call from a relay that is not being polled, and passes it on up to the proof.
struct HeldHandshake {
    HeldHandshake(const Relay& relay, const Name& target)
        : client{std::in_place, relay.listener()}, server{std::in_place, port_in(target)}
    {
        const Bytes hello = client->receive(sizeof(Greeting));
        id = load<Greeting>(hello.data()).sender;
        server->send(hello);
        client->send(server->receive(sizeof(Greeting)));
        proof = client->receive(sizeof(Proof));
    }

    std::optional<BareSocket> client;
    std::optional<BareSocket> server;
    PeerKey id{}; // The client's.
    Bytes proof;
};

void reset(std::optional<BareSocket>& end)
{
    end.value().reset_when_closed();
    end.reset();
}

} // namespace

TEST(calls_that_cross_deliver_though_the_winner_is_reset_before_its_welcome)
{
    use_link(LinkKind::tcp);
    Endpoint a;
    Endpoint b;
    Relay to_a{a.name()};
    Relay to_b{b.name()};
    to_a.detach();
    to_b.detach();
    const Op& from_a = a.send(a.insert(to_b.name()), eager_sized);
    const Op& from_b = b.send(b.insert(to_a.name()), eager_sized);
    HeldHandshake of_a{to_b, b.name()};
    HeldHandshake of_b{to_a, a.name()};
    to_a.attach();
    to_b.attach();

    HeldHandshake& winner = of_a.id < of_b.id ? of_a : of_b;
    HeldHandshake& loser = of_a.id < of_b.id ? of_b : of_a;
    loser.server->send(loser.proof);
    settle();
    winner.server->send(winner.proof);
    winner.server->receive(sizeof(Proof));
    loser.client->await_hangup();
    for (auto* end : {&loser.server, &winner.client, &winner.server}) {
        reset(*end);
        settle();
    }
    check_delivered(from_a, b.receive(eager_sized));
    check_delivered(from_b, a.receive(eager_sized));
}

TEST(a_client_that_finds_a_reset_right_behind_its_welcome_reconnects)
{
    use_link(LinkKind::tcp);
    Process sender{[](const Channel& parent) {
        Endpoint endpoint;
        const fi_addr_t peer = endpoint.insert(parent.read());
        succeeds(endpoint.send(peer, 8, {.flags = FI_DELIVERY_COMPLETE, .seed = 1}));
    }};
    Endpoint endpoint;
    Relay relay{endpoint.name()};
    relay.detach();
    sender.write(relay.name());
    HeldHandshake call{relay, endpoint.name()};
    relay.attach();

    call.server->send(call.proof);
    sender.stop();
    call.client->send(call.server->receive(sizeof(Proof)));
    reset(call.client);
    sender.resume();
    check_received(endpoint.receive(8), 8, 1);
    sender.join();
}

TEST(a_proof_that_arrives_after_its_client_has_come_and_gone_does_not_bring_it_back)
{
    use_link(LinkKind::tcp);
    Process sender{[](const Channel& parent) {
        Endpoint endpoint;
        const fi_addr_t peer = endpoint.insert(parent.read());
        parent.write(endpoint.name());
        succeeds(endpoint.send(peer, 8, {.flags = FI_DELIVERY_COMPLETE, .seed = 1}));
    }};
    Endpoint endpoint;
    Relay relay{endpoint.name()};
    relay.detach();
    sender.write(relay.name());
    const fi_addr_t peer = endpoint.insert(sender.read());
    HeldHandshake call{relay, endpoint.name()};
    relay.attach();

    reset(call.client); // So it reconnects.
    check_received(endpoint.receive(8), 8, 1);
    sender.join();
    fails_with(FI_ESHUTDOWN, endpoint.send(peer, 8, {.flags = FI_DELIVERY_COMPLETE}));

    call.server->send(call.proof);
    CHECK_EQ(load<Preamble>(call.server->receive(sizeof(Preamble)).data()).code,
             HandshakeCode::already_connected);
    CHECK_EQ(endpoint.counters().total(Counter::peers), 1);
}

} // namespace weft::test
