// What the extension tells of counters and peers.
#include "members.h"

#include "support/network.h"

#include <sched.h>

namespace weft::test {

namespace {

int query_until_known(const Endpoint& endpoint, fi_addr_t address, fi_weft_peer& peer)
{
    int result = 0;
    wait_until([&] {
        return (result = extension().peer_query(endpoint.ep(), address, &peer)) != -FI_EAGAIN;
    });
    return result;
}

void pin_to(int cpu)
{
    cpu_set_t one;
    CPU_ZERO(&one);
    CPU_SET(cpu, &one);
    CHECK_EQ(sched_setaffinity(0, sizeof one, &one), 0);
}

} // namespace

TEST(the_extension_is_found_by_its_versioned_name)
{
    const Endpoint endpoint;
    void* ops = nullptr;
    CHECK_EQ(fi_open_ops(&endpoint.ep()->fid, "weft_ops_2", 0, &ops, nullptr), -FI_ENOSYS);
    CHECK_EQ(fi_open_ops(&endpoint.ep()->fid, FI_WEFT_OPS_1, 1, &ops, nullptr), -FI_EBADFLAGS);
    CHECK_EQ(fi_open_ops(&endpoint.ep()->fid, FI_WEFT_OPS_1, 0, &ops, nullptr), 0);
    CHECK_EQ(ops, &extension());
    CHECK_EQ(extension().size, sizeof(fi_weft_ops));
}

TEST_PAIR(every_counter_can_be_read_by_its_name)
{

    const auto read_counter = [&](const char* name, fi_weft_link link) {
        std::uint64_t value = 99;
        CHECK_EQ(extension().counter_read(a.ep(), name, link, &value), 0);
        return value;
    };
    const auto link = static_cast<fi_weft_link>(current_link().kind);
    const std::uint64_t before = read_counter("bytes_sent", link);
    check_delivered(a.send(B, 1000), b.receive(1000));
    succeeds(a.send(A, 7));
    CHECK_EQ(read_counter("bytes_sent", link), before + 1000);
    CHECK_EQ(read_counter("bytes_sent", FI_WEFT_LINK_SELF), 7);
    CHECK_EQ(read_counter("bytes_sent", FI_WEFT_LINK_ALL), before + 1007);

    std::size_t count = 0;
    for (; const char* name = extension().counter_name(count); ++count) {
        CHECK_EQ(name, counter_names.at(count));
        CHECK_EQ(read_counter(name, FI_WEFT_LINK_UDP), 0);
    }
    CHECK_EQ(count, counter_names.size());
    std::uint64_t value = 0;
    CHECK_EQ(extension().counter_read(a.ep(), "bytes", FI_WEFT_LINK_ALL, &value), -FI_ENOENT);
    CHECK_EQ(extension().counter_read(a.ep(), "peers", static_cast<fi_weft_link>(9), &value),
             -FI_EINVAL);
}

TEST_ON_EACH_LINK(a_query_connects_to_a_peer_and_tells_its_link_and_distance)
{
    pin_to(sched_getcpu());

    Endpoint a;
    Endpoint b;
    introduce({&a, &b});
    fi_weft_peer peer{};
    CHECK_EQ(extension().peer_query(a.ep(), B, &peer), -FI_EAGAIN);
    CHECK_EQ(query_until_known(a, B, peer), 0);
    CHECK_EQ(peer.link, static_cast<fi_weft_link>(current_link().kind));
    // Some virtual machines show no caches.
    if (current_link().kind == LinkKind::shm)
        CHECK(peer.distance == FI_WEFT_SAME_CACHE || peer.distance == FI_WEFT_SAME_NUMA_NODE);
    else
        CHECK_EQ(peer.distance, FI_WEFT_SAME_HOST);

    CHECK_EQ(query_until_known(a, A, peer), 0);
    CHECK(peer.link == FI_WEFT_LINK_SELF && peer.distance == FI_WEFT_SAME_ENDPOINT);
    CHECK_EQ(query_until_known(a, 5, peer), -FI_EINVAL);
    check_delivered(a.send(B, 8), b.receive(8));
    b.close();
    wait_until([&] { return extension().peer_query(a.ep(), B, &peer) == -FI_ESHUTDOWN; });
}

TEST_ON_EACH_LINK(a_peer_has_the_label_that_it_gives_unless_the_application_has_given_one)
{
    const Setting rank{"RANK", "17"};
    Endpoint a;
    Endpoint b;
    introduce({&a, &b});
    CHECK_EQ(extension().peer_label(a.ep(), B, 3, nullptr), 0);
    CHECK_EQ(extension().peer_label(a.ep(), 5, 3, "absent"), -FI_EINVAL);
    check_delivered(a.send(B, 8), b.receive(8));

    const page::Label& of_b = a.counters().page().rows[0].peer.label;
    const page::Label& of_a = b.counters().page().rows[0].peer.label;
    const std::string_view host = a.counters().page().header.label.host.view();
    CHECK(!host.empty() && of_a.host.view() == host && of_b.host.view() == host);
    CHECK_EQ(of_a.rank, 17);
    CHECK_EQ(of_b.rank, 3);

    CHECK_EQ(extension().peer_label(a.ep(), B, -1, std::string(100, 'x').c_str()), 0);
    CHECK(of_b.rank == 3 && of_b.host.view() == std::string(64, 'x'));
}

TEST(a_query_that_reaches_nobody_is_silent_and_holds_up_no_close)
{
    const Setting timeout{"FI_WEFT_TIMEOUT", "1h"};
    const ReservedPort closed;
    const BareListener mute;
    const std::string complaints = stderr_of([&] {
        Endpoint a;
        for (const char* port : {closed.service(), mute.service()})
            CHECK_EQ(fi_av_insertsvc(a.av(), "127.0.0.1", port, nullptr, 0, nullptr), 1);
        fi_weft_peer peer{};
        CHECK_EQ(query_until_known(a, 0, peer), -FI_EHOSTUNREACH);
        CHECK_EQ(extension().peer_query(a.ep(), 1, &peer), -FI_EAGAIN);
        wait_until([&] { return mute.has_caller(); });
    });
    CHECK_EQ(complaints, "");
}

TEST(distance_follows_the_topology_that_hwloc_sees)
{
    cpu_set_t allowed;
    CHECK_EQ(sched_getaffinity(0, sizeof allowed, &allowed), 0);
    if (!CPU_ISSET(0, &allowed) || !CPU_ISSET(1, &allowed))
        skip("needs the processors 0 and 1");

    for (const auto& machine : {std::pair{"numa:1 l3:1 core:2 pu:1", FI_WEFT_SAME_CACHE},
                                {"numa:1 l3:2 core:1 pu:1", FI_WEFT_SAME_NUMA_NODE},
                                {"numa:2 l3:1 core:1 pu:1", FI_WEFT_SAME_HOST}}) {
        const Note note{"topology", machine.first};
        const Setting synthetic{"HWLOC_SYNTHETIC", machine.first};
        Process{[&](const Channel&) {
            Process other{[&](const Channel& asker) {
                pin_to(1);
                const Endpoint endpoint;
                meet(endpoint, asker);
                asker.await();
            }};
            pin_to(0);
            const Endpoint endpoint;
            fi_weft_peer peer{};
            CHECK_EQ(query_until_known(endpoint, meet(endpoint, other), peer), 0);
            CHECK_EQ(peer.distance, machine.second);
            other.signal();
            other.join();
        }}.join();
    }
}

TEST(a_peer_on_another_host_is_remote_and_one_that_is_gone_is_unreachable)
{
    enter_private_host();
    const OtherHost host;
    host.lay_wire();
    const Setting interface {
        "FI_WEFT_IFACE", "wire"
    };
    Process other{[&](const Channel& asker) {
        host.enter();
        const Endpoint endpoint;
        meet(endpoint, asker);
        asker.await();
    }};
    const Endpoint endpoint;
    fi_weft_peer peer{};
    CHECK_EQ(query_until_known(endpoint, meet(endpoint, other), peer), 0);
    CHECK(peer.link == FI_WEFT_LINK_TCP && peer.distance == FI_WEFT_REMOTE);
    other.signal();
    other.join();

    const fi_addr_t gone = endpoint.insert(Endpoint{}.name());
    stderr_of([&] { CHECK_EQ(query_until_known(endpoint, gone, peer), -FI_EHOSTUNREACH); });
}

} // namespace weft::test
