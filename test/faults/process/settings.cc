// Settings as people type them: ordinary spellings work, and the rest is named.
#include "support/network.h"
#include "support/pair.h"

namespace weft::test {

namespace {

struct Typed {
    const char* name;
    const char* value;
};

constexpr Typed usable[] = {
    {"FI_WEFT_LINKS", ""},
    {"FI_WEFT_LINKS", "verbs,tcp"},
    {"FI_WEFT_IFACE", " lo "},
    {"FI_WEFT_IFACE", "127.0.0.0/8"},
    {"FI_WEFT_IFACE", "lo,^docker0"},
    {"FI_WEFT_PORTS", ""},
    {"FI_WEFT_PORTS", " 20000 - 29999 "},
    {"FI_WEFT_KEY", ""},
    {"FI_WEFT_KEY", "correct horse, battery staple"},
    {"FI_WEFT_TIMEOUT", "45"},
    {"FI_WEFT_TIMEOUT", "20000ms"},
    {"FI_WEFT_TIMEOUT", "2 MIN"},
    {"FI_WEFT_TIMEOUT", "1h"},
    {"FI_WEFT_UNEXPECTED_MAX", ""},
    {"FI_WEFT_UNEXPECTED_MAX", "1 GB"},
    {"FI_WEFT_UNEXPECTED_MAX", "16mib"},
};

constexpr Typed unusable[] = {
    {"FI_WEFT_LINKS", "shm,pigeon"},    {"FI_WEFT_IFACE", "nosuch0"},
    {"FI_WEFT_IFACE", "127.0.0.0/33"},  {"FI_WEFT_PORTS", "50100-50000"},
    {"FI_WEFT_PORTS", "50000-70000"},   {"FI_WEFT_PORTS", "50000-"},
    {"FI_WEFT_PORTS", "http"},          {"FI_WEFT_TIMEOUT", "soon"},
    {"FI_WEFT_TIMEOUT", "-1"},          {"FI_WEFT_UNEXPECTED_MAX", "3x"},
    {"FI_WEFT_UNEXPECTED_MAX", "-64k"}, {"FI_WEFT_UNEXPECTED_MAX", "99999999999999999999G"},
};

// How many 1 KiB messages a receiver with this room takes before it has a receive for them.
std::uint64_t messages_held_with(const char* room)
{
    constexpr std::uint64_t count = 200;
    const Setting setting{"FI_WEFT_UNEXPECTED_MAX", room};
    Pair pair;
    std::array<const Op*, count> sends{};
    for (const Op*& send : sends)
        send = &pair.send_ahead(KiB);
    pair.check_round_trip();
    settle();
    std::uint64_t held = 0;
    for (const Op* send : sends)
        held += send->done() ? 1 : 0;
    for (const Op* send : sends)
        check_delivered(*send, pair.b.receive(KiB));
    return held;
}

// An endpoint that reads these settings, whatever its peers read.
std::unique_ptr<Endpoint> endpoint_with(std::initializer_list<Typed> typed)
{
    std::deque<Setting> settings;
    for (const auto& [name, value] : typed)
        settings.emplace_back(name, value);
    return std::make_unique<Endpoint>();
}

constexpr std::uint16_t first_port = 50000;
constexpr std::uint16_t last_port = 50007;
constexpr const char* eight_ports = "50000-50007";

using Ranks = std::deque<Endpoint>;

// Each rank sends to every other, over TCP.
Ranks run_job(std::size_t ranks)
{
    Ranks job(ranks);
    std::vector<Endpoint*> everyone;
    for (Endpoint& rank : job) {
        CHECK_GE(port_in(rank.name()), first_port);
        CHECK_LE(port_in(rank.name()), last_port);
        everyone.push_back(&rank);
    }
    introduce(everyone);
    for (fi_addr_t from = 0; from < ranks; ++from)
        for (fi_addr_t to = 0; to < ranks; ++to)
            check_delivered(job[from].send(to, KiB), job[to].receive(KiB, {.source = from}));
    CHECK_EQ(job.back().counters().on(LinkKind::tcp, Counter::peers), ranks - 1);
    return job;
}

} // namespace

TEST(ordinary_spellings_work_in_silence)
{
    for (const auto& [name, value] : usable) {
        const Note note{name, value};
        const Setting setting{name, value};
        CHECK_EQ(stderr_of([] { Pair{}.check_round_trip(); }), "");
    }
}

TEST(an_unusable_value_is_named_at_the_default_log_level_and_nothing_is_found)
{
    for (const auto& [name, value] : unusable) {
        const Note note{name, value};
        const Setting setting{name, value};
        const std::string said = stderr_of([] { CHECK(!find_info(weft_hints().get())); });
        CHECK_CONTAINS(said, name);
        CHECK_CONTAINS(said, value);
    }
    CHECK(find_info(weft_hints().get()) != nullptr);
}

TEST(a_size_means_the_same_however_it_is_spelt)
{
    const std::uint64_t in_bytes = messages_held_with("65536");
    CHECK_GT(in_bytes, messages_held_with("64")); // What strtol would make of "64k".
    CHECK_LE(in_bytes, 64);
    for (const char* room : {"64k", "64K", " 64 KiB", "64kB"}) {
        const Note note{"room", room};
        CHECK_EQ(messages_held_with(room), in_bytes);
    }
}

TEST(links_are_tried_in_the_order_given_whatever_their_case)
{
    for (const auto& [value, best] :
         {std::pair{"TCP, Shm", LinkKind::tcp}, std::pair{" Shm ,TCP", LinkKind::shm}}) {
        const Note note{"links", value};
        const Setting setting{"FI_WEFT_LINKS", value};
        Process peer{[](const Channel& parent) {
            Endpoint endpoint;
            connect(endpoint, parent);
        }};
        Endpoint endpoint;
        connect(endpoint, peer);
        peer.join();
        CHECK_EQ(endpoint.counters().on(best, Counter::messages_received), 1);
    }
}

TEST(a_missing_interface_beside_one_that_works_is_named_and_passed_over)
{
    const Setting interfaces{"FI_WEFT_IFACE", "nosuch0,lo"};
    const Setting only_tcp{"FI_WEFT_LINKS", "tcp"};
    const std::string said = stderr_of([] { Pair{}.check_round_trip(); });
    CHECK_CONTAINS(said, "FI_WEFT_IFACE");
    CHECK_CONTAINS(said, "nosuch0");
}

TEST_ON_EACH_LINK(peers_that_differ_in_room_and_timeout_work_together)
{
    const auto frugal = endpoint_with({{"FI_WEFT_UNEXPECTED_MAX", "4k"}, {"FI_WEFT_TIMEOUT", "5"}});
    const auto lavish =
        endpoint_with({{"FI_WEFT_UNEXPECTED_MAX", "1G"}, {"FI_WEFT_TIMEOUT", "1h"}});
    introduce({frugal.get(), lavish.get()});

    // The receiver's room decides whether a message waits there, and not the sender's.
    const Op& held = send_ahead(*frugal, *lavish, B, eager_sized);
    const Op& kept_back = send_ahead(*lavish, *frugal, A, eager_sized);
    succeeds(held);
    check_pending(kept_back);
    check_delivered(held, lavish->receive(eager_sized));
    check_delivered(kept_back, frugal->receive(eager_sized));
}

TEST(peers_that_prefer_different_links_agree_on_one)
{
    for (int round = 0; round < (soaking() ? 200 : 10); ++round) {
        const auto a = endpoint_with({{"FI_WEFT_LINKS", "shm,tcp"}});
        const auto b = endpoint_with({{"FI_WEFT_LINKS", "tcp,shm"}});
        introduce({a.get(), b.get()});
        const Op& from_a = a->send(B, eager_sized);
        const Op& from_b = b->send(A, eager_sized);
        check_delivered(from_a, b->receive(eager_sized));
        check_delivered(from_b, a->receive(eager_sized));
        CHECK_EQ(a->counters().total(Counter::peers), 1);
        for (const LinkKind link : {LinkKind::shm, LinkKind::tcp})
            CHECK_EQ(a->counters().on(link, Counter::peers),
                     b->counters().on(link, Counter::peers));
    }
}

TEST(peers_with_no_link_in_common_refuse_with_the_reason)
{
    const auto a = endpoint_with({{"FI_WEFT_LINKS", "shm"}});
    const auto b = endpoint_with({{"FI_WEFT_LINKS", "tcp"}});
    introduce({a.get(), b.get()});
    CHECK_CONTAINS(fails_with(FI_EHOSTUNREACH, a->send(B, 8)).text, "shm: ");
    CHECK_CONTAINS(fails_with(FI_EHOSTUNREACH, b->send(A, 8)).text, "no TCP port");
}

TEST(a_job_stays_within_the_ports_that_a_firewall_admits_and_can_be_rerun_at_once)
{
    enter_private_host();
    drop_tcp_packets(std::string{"tcp flags == syn tcp dport != "} + eight_ports);
    const Setting only_tcp{"FI_WEFT_LINKS", "tcp"};
    const Setting ports{"FI_WEFT_PORTS", eight_ports};

    Process killed_run{[](const Channel& parent) {
        const Ranks job = run_job(8);
        parent.signal();
        sleep_forever();
    }};
    killed_run.await();
    killed_run.kill();
    run_job(8);
    const Ranks rerun = run_job(8);

    const Domain ninth;
    fid_ep* ep = nullptr;
    const std::string said = stderr_of([&] {
        CHECK_EQ(fi_endpoint(ninth.domain.get(), ninth.info.get(), &ep, nullptr), -FI_EADDRINUSE);
    });
    for (const char* part : {"FI_WEFT_PORTS", "50000", "50007", "in use"})
        CHECK_CONTAINS(said, part);
}

// Ranges that people choose often lie among the ports that the kernel gives to outgoing
// connections.
TEST(the_connections_of_early_ranks_leave_the_ports_for_late_ones)
{
    enter_private_host();
    set_network_parameter("ipv4/ip_local_port_range", "50000 50007");
    const Setting only_tcp{"FI_WEFT_LINKS", "tcp"};
    const Setting ports{"FI_WEFT_PORTS", eight_ports};
    const Ranks early = run_job(4);
    const Ranks late(4);
}

} // namespace weft::test
