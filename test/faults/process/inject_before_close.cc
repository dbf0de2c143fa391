// A first message that is injected just before its endpoint closes.
#include "support/network.h"
#include "support/pair.h"

namespace weft::test {

namespace {

constexpr std::uint64_t seed = 7;

void inject_and_close(const Channel& parent)
{
    Endpoint endpoint;
    const fi_addr_t peer = meet(endpoint, parent);
    endpoint.inject(peer, inject_size, {.seed = seed});
    const std::string said = stderr_of([&] { endpoint.close(); });
    parent.write(Bytes{said.begin(), said.end()});
}

std::string what_close_said(Process& sender)
{
    const Bytes said = sender.read();
    sender.join();
    return {said.begin(), said.end()};
}

} // namespace

TEST_ON_EACH_LINK(a_first_message_arrives_though_its_sender_closes_at_once)
{
    for (int round = 0; round < (soaking() ? 200 : 10); ++round) {
        Process sender{inject_and_close};
        Endpoint endpoint;
        if (round % 2 == 1)
            endpoint.detach(); // A receiver that is busy until the sender has gone.
        const fi_addr_t peer = meet(endpoint, sender);
        CHECK_EQ(what_close_said(sender), "");
        endpoint.attach();
        check_received(endpoint.receive(inject_size, {.source = peer}), inject_size, seed);
    }
}

TEST(close_waits_out_a_spell_of_lost_packets)
{
    enter_private_host();
    drop_tcp_packets();
    const Setting only_tcp{"FI_WEFT_LINKS", "tcp"};
    Process sender{inject_and_close};
    Endpoint endpoint;
    meet(endpoint, sender);
    const Op& receive = endpoint.receive(inject_size);
    sleep_ms(300);
    check_pending(receive);

    pass_tcp_packets();
    check_received(receive, inject_size, seed);
    CHECK_EQ(what_close_said(sender), "");
}

TEST(close_gives_up_and_says_why_when_every_packet_is_lost)
{
    enter_private_host();
    drop_tcp_packets();
    const Setting only_tcp{"FI_WEFT_LINKS", "tcp"};
    const Setting timeout{"FI_WEFT_TIMEOUT", "500ms"};
    Process sender{inject_and_close};
    Endpoint endpoint;
    meet(endpoint, sender);

    const std::string said = what_close_said(sender);
    CHECK_CONTAINS(said, "peer");
    CHECK_CONTAINS(said, "127.0.0.1");
    CHECK_CONTAINS(said, "FI_WEFT_TIMEOUT");
    check_pending(endpoint.receive(inject_size));
}

TEST(close_gives_up_and_says_why_when_a_connected_peer_falls_silent)
{
    enter_private_host();
    const Setting only_tcp{"FI_WEFT_LINKS", "tcp"};
    const Setting timeout{"FI_WEFT_TIMEOUT", "500ms"};
    Pair pair;
    drop_tcp_packets();
    pair.a.inject(B, inject_size);

    const std::string said = stderr_of([&] { pair.a.close(); });
    CHECK_CONTAINS(said, "peer 1");
    CHECK_CONTAINS(said, "FI_WEFT_TIMEOUT");
    check_pending(pair.b.receive(inject_size));
}

} // namespace weft::test
