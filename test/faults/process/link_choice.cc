// One endpoint reaches each peer by the best link that works.
#include "support/network.h"
#include "support/pair.h"

#include <sys/prctl.h>
#include <unistd.h>

#include <csignal>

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

void become_another_user(const Channel& parent)
{
    constexpr uid_t nobody = 65534;
    CHECK(find_info(weft_hints().get()) != nullptr); // That user may be unable to read the plugin.
    const bool changed = geteuid() == 0 && setresuid(nobody, nobody, nobody) == 0;
    // The change clears both.
    prctl(PR_SET_DUMPABLE, 1);
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    parent.write(Bytes{changed});
    if (!changed)
        sleep_forever();
}

void await_another_user(const Process& child)
{
    if (child.read() != Bytes{true})
        skip("needs root, to become another user");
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

// Two containers of one machine: the same kernel, user and files, but a network each.
TEST(a_peer_in_another_network_namespace_is_reached_over_tcp_with_no_settings)
{
    enter_private_host();
    forget_settings();
    const OtherHost container;
    container.lay_wire();
    Process child{[&](const Channel& parent) {
        container.enter();
        serve(parent, 1, 1);
    }};
    Endpoint endpoint;
    CHECK_EQ(stderr_of([&] { check_served(endpoint, child, LinkKind::tcp); }), "");
}

TEST(a_peer_of_another_user_is_reached_over_tcp)
{
    const Setting all_links{"FI_WEFT_LINKS", nullptr};
    for_each_role([](Role role) {
        Process child{[&](const Channel& parent) {
            become_another_user(parent);
            Endpoint endpoint;
            connect_as(opposite(role), endpoint, parent);
        }};
        await_another_user(child);
        Endpoint endpoint;
        CHECK_EQ(stderr_of([&] { connect_as(role, endpoint, child); }), "");
        child.join();
        CHECK_EQ(endpoint.counters().on(LinkKind::tcp, Counter::messages_received), 1);
        CHECK_EQ(endpoint.counters().on(LinkKind::shm, Counter::peers), 0);
    });
}

TEST(shared_memory_is_refused_between_users_with_the_reason)
{
    const Setting only_shm{"FI_WEFT_LINKS", "shm"};
    const auto be_refused = [](const Channel& other) {
        Endpoint endpoint;
        const Op& receive = endpoint.receive(8);
        const Op& send = endpoint.send(meet(endpoint, other), 8);
        CHECK_CONTAINS(fails_with(FI_EHOSTUNREACH, send).text, "user");
        other.signal();
        other.await();
        check_pending(receive);
    };
    Process child{[&](const Channel& parent) {
        become_another_user(parent);
        be_refused(parent);
    }};
    await_another_user(child);
    be_refused(child);
    child.join();
}

} // namespace weft::test
