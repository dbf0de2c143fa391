// One endpoint reaches each peer by the best link that works.
#include "support/network.h"
#include "support/pair.h"

namespace weft::test {

namespace {

constexpr std::size_t large = MiB;

// Connects, and then answers each of the parent's signals with a message.
void serve(const Channel& parent, std::uint64_t seed, int messages)
{
    Endpoint endpoint;
    const fi_addr_t peer = connect(endpoint, parent);
    for (int i = 0; i < messages; ++i) {
        parent.await();
        succeeds(endpoint.send(peer, large, {.tag = seed, .seed = seed}));
    }
}

void check_served(Endpoint& endpoint, Process& child, LinkKind link)
{
    connect(endpoint, child);
    child.signal();
    check_received(endpoint.receive(large, {.tag = 1}), large, 1);
    child.join();
    CHECK_EQ(endpoint.counters().on(link, Counter::messages_received), 2);
}

void forget_settings()
{
    for (const char* name : {"FI_WEFT_IFACE", "FI_WEFT_LINKS", "FI_WEFT_PORTS"})
        unsetenv(name);
}

} // namespace

TEST(a_wildcard_receive_is_met_from_shm_and_from_tcp)
{
    const Setting all_links{"FI_WEFT_LINKS", nullptr};
    Process near{[](const Channel& parent) { serve(parent, 1, 2); }};
    Process far{[](const Channel& parent) {
        const Setting only_tcp{"FI_WEFT_LINKS", "tcp"};
        serve(parent, 2, 2);
    }};
    Endpoint endpoint;
    const std::array<const Process*, 2> children{&near, &far};
    const std::array addresses{connect(endpoint, near), connect(endpoint, far)};

    for_each_arrival([&](Arrival arrival) {
        for (std::size_t i = 0; i < children.size(); ++i) {
            Op& receive = endpoint.incoming(large);
            const auto ask = [&] { children[i]->signal(); };
            arrange(arrival, endpoint, ask,
                    [&] { endpoint.start_receive(receive, {.ignore = any_tag}); });
            CHECK_EQ(check_received(receive, large, i + 1).source, addresses[i]);
        }
    });
    near.join();
    far.join();
    for (const LinkKind link : {LinkKind::shm, LinkKind::tcp}) {
        CHECK_EQ(endpoint.counters().on(link, Counter::peers), 1);
        CHECK_EQ(endpoint.counters().on(link, Counter::messages_received), 3);
    }
}

TEST(a_host_with_only_loopback_and_no_resolvable_name_needs_no_settings)
{
    enter_private_host();
    forget_settings();
    Process near{[](const Channel& parent) { serve(parent, 1, 1); }};
    Process far{[](const Channel& parent) {
        const Setting only_tcp{"FI_WEFT_LINKS", "tcp"};
        serve(parent, 1, 1);
    }};
    const auto run = [&] {
        Endpoint first{{.caps = FI_TAGGED | FI_LOCAL_COMM | FI_REMOTE_COMM}};
        check_served(first, near, LinkKind::shm);
        Endpoint second;
        check_served(second, far, LinkKind::tcp);
    };
    CHECK_EQ(stderr_of(run), "");
}

TEST(a_peer_on_another_host_is_reached_over_tcp_with_no_settings)
{
    enter_private_host();
    forget_settings();
    Process other_host{[](const Channel& parent) {
        enter_private_host();
        parent.signal();
        parent.await();
        take_wire_address("192.0.2.2/24");
        serve(parent, 1, 1);
    }};
    other_host.await();
    lay_wire_to(other_host);
    other_host.signal();
    take_wire_address("192.0.2.1/24");

    Endpoint endpoint;
    check_served(endpoint, other_host, LinkKind::tcp);
}

} // namespace weft::test
