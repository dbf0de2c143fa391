// What may go wrong while queue pairs are connected, and what their ends agree on.
#include "recorded.h"

#include <algorithm>

namespace weft::test {
namespace {

void check_first_contact(Endpoint& caller, Endpoint& called)
{
    const Op& receive = called.receive(8);
    check_delivered(caller.send(caller.insert(called.name()), 8), receive);
    check_stayed_on_verbs(caller);
    check_stayed_on_verbs(called);
}

void check_survives_one(const char* failure)
{
    const RecordedRail rail{failure};
    CHECK_EQ(stderr_of([] { const VerbsPair pair; }), "");
    CHECK_EQ(shim::record().resolutions_failed, 1);
}

std::size_t silenced_requests()
{
    return std::ranges::count(shim::record().connect_requests, true,
                              &shim::ConnectRequest::is_silenced);
}

// Each side has an option that the other lacks.
void check_agrees_on_ece(const char* words, const Channel& other)
{
    constexpr std::uint32_t common = 0x6;
    shim::pretend(words);
    Endpoint endpoint;
    connect(endpoint, other);
    check_stayed_on_verbs(endpoint);
    std::size_t connected = 0;
    for (const shim::QueuePair& pair : shim::record().queue_pairs) {
        if (!pair.ece_in_use)
            continue;
        ++connected;
        CHECK_EQ(*pair.ece_in_use, common);
    }
    CHECK_GT(connected, 0);
    other.signal();
    other.await();
}

} // namespace

TEST(one_route_error_does_not_send_a_peer_to_tcp)
{
    check_survives_one("route-errors=1");
}

TEST(one_address_error_does_not_send_a_peer_to_tcp)
{
    check_survives_one("address-errors=1");
}

TEST(a_peer_that_overlooks_the_first_packet_gets_another)
{
    const SoftDevices devices{"net0"};
    shim::pretend("record");
    shim::drop_next_post();
    Endpoint hub;
    Endpoint peer;
    check_first_contact(peer, hub);
}

TEST(a_silent_first_rail_delays_the_first_peer_by_a_second_and_no_later_one)
{
    const SoftDevices devices{"net0,net1"};
    shim::pretend("record,silent=10.77.0.1");
    Endpoint hub;
    std::array<Endpoint, 3> peers;
    check_first_contact(peers[0], hub);
    const std::vector<shim::ConnectRequest> requests = shim::record().connect_requests;
    const auto answered = std::ranges::find(requests, false, &shim::ConnectRequest::is_silenced);
    CHECK(requests.front().is_silenced);
    CHECK(answered != requests.end());
    const double delay = Seconds{answered->time - requests.front().time}.count();
    report("delay of the first peer", delay, "s");
    CHECK_LT(delay, 2.5);

    const std::size_t silenced = silenced_requests();
    for (Endpoint& later : std::span{peers}.subspan(1))
        check_first_contact(later, hub);
    CHECK_EQ(silenced_requests(), silenced);
}

TEST(a_listener_still_works_after_its_address_has_changed_devices)
{
    const RecordedRail rail;
    VerbsPair pair;
    const std::size_t listeners = shim::change_address_of_listeners();
    CHECK_GT(listeners, 0);
    wait_until([&] { return shim::listener_count() == listeners; });
    Endpoint called;
    Endpoint caller;
    check_first_contact(pair.a, called);
    check_first_contact(caller, pair.a);
    pair.check_round_trip();
}

TEST(both_ends_of_a_queue_pair_use_the_ece_options_that_they_share)
{
    const RecordedRail rail;
    Process child{[](const Channel& parent) { check_agrees_on_ece("ece=0x7", parent); }};
    check_agrees_on_ece("ece=0xe", child);
    child.join();
}

} // namespace weft::test
