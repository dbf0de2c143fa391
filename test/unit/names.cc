// Names: which addresses they hold, how they print, which are refused, and what a peer learns.
#include "base/text.h"
#include "cm/resume_state.h"
#include "support/check.h"
#include "wire/name.h"

namespace weft {
namespace {

IpAddress ip(const std::string& text)
{
    return IpAddress::parse(text).value();
}

std::vector<IpAddress> ips(std::initializer_list<const char*> texts)
{
    std::vector<IpAddress> all;
    for (const char* text : texts)
        all.push_back(ip(text));
    return all;
}

TEST(a_name_keeps_the_best_addresses_that_fit_in_their_order)
{
    const Host host = Host::of(
        ips({"10.0.0.1", "fd00::1", "fd01::1", "10.0.0.2", "fe80::1", "10.0.0.3", "10.0.0.4"}));
    CHECK(host.addresses() == ips({"10.0.0.1", "fd00::1", "10.0.0.2", "10.0.0.3"}));
    CHECK(host.first_address() == ip("10.0.0.1"));
    CHECK(!host.is_complete());
}

TEST(a_full_name_tells_whether_it_lacks_an_address)
{
    for (std::vector<IpAddress> all :
         {ips({"1.0.0.1", "1.0.0.2", "1.0.0.3", "1.0.0.4", "1.0.0.5", "1.0.0.6", "1.0.0.7"}),
          ips({"2001:db8:1::1", "2001:db8:2::2"}), ips({"fd00::1", "fe80::1:2:3:4", "10.0.0.1"}),
          ips({"fe80::1", "fe80::2", "10.0.0.1", "fe80::3"}),
          ips({"fe80:0:0:1::1", "10.0.0.1", "fe80::1"})}) {
        const test::Note note{"first", all.front().text()};
        const Host full = Host::of(all);
        CHECK(full.is_valid() && full.is_complete() && full.addresses() == all);
        all.push_back(ip("10.9.9.9"));
        CHECK(!Host::of(all).is_complete() && Host::of(all).addresses() == full.addresses());
    }
}

TEST(loopback_is_advertised_only_for_want_of_anything_else)
{
    const Host host = Host::to_advertise(ips({"127.0.0.1", "10.0.0.1", "::1"}));
    CHECK(host.addresses() == ips({"10.0.0.1"}) && host.is_complete());
    CHECK(Host::to_advertise(ips({"127.0.0.1", "::1"})).addresses() == ips({"127.0.0.1", "::1"}));
}

using Kind = InterfaceKind;

InterfaceAddress on(unsigned index, Kind kind, const std::string& address)
{
    return {.interface = concat("net", index), .ip = ip(address), .index = index, .kind = kind};
}

std::vector<IpAddress> advertised_of(std::vector<InterfaceAddress> host, int family = AF_UNSPEC)
{
    sort_best_first(host);
    return weigh_addresses(host, {}, family).chosen;
}

TEST(addresses_are_ranked_by_how_likely_they_are_to_work)
{
    std::vector host{
        on(1, Kind::other, "127.0.0.1"),        on(2, Kind::physical, "10.2.0.1"),
        on(3, Kind::bridge, "10.3.0.1"),        on(4, Kind::other, "10.4.0.1"),
        on(5, Kind::veth, "10.5.0.1"),          on(6, Kind::physical, "fd06::1"),
        on(6, Kind::physical, "10.6.0.1"),      on(7, Kind::default_route, "fd07::1"),
        on(7, Kind::default_route, "10.7.0.1"), on(7, Kind::default_route, "10.7.0.2")};
    host[1].has_carrier = false;
    CHECK(advertised_of(host) ==
          ips({"10.7.0.1", "fd07::1", "10.6.0.1", "10.5.0.1", "fd06::1", "10.7.0.2", "10.4.0.1",
               "10.3.0.1", "10.2.0.1", "127.0.0.1"}));
}

TEST(only_an_address_of_a_wire_makes_up_for_the_link_local_address_of_a_wire)
{
    std::vector host{on(2, Kind::bridge, "fe80::2"), on(3, Kind::physical, "fe80::3")};
    CHECK(advertised_of(host) == ips({"fe80::3", "fe80::2"}));
    host.push_back(on(4, Kind::bridge, "10.4.0.1"));
    host.push_back(on(5, Kind::other, "10.5.0.1"));
    CHECK(advertised_of(host) == ips({"10.5.0.1", "fe80::3", "10.4.0.1"}));
    host.push_back(on(6, Kind::physical, "10.6.0.1"));
    CHECK(advertised_of(host) == ips({"10.6.0.1", "10.5.0.1", "10.4.0.1"}));
    CHECK_EQ(std::ranges::count(advertised_of(host, AF_INET6), ip("fe80::3")), 1);
}

TEST(the_veths_of_many_containers_do_not_crowd_out_a_bridge)
{
    CHECK(advertised_of({on(2, Kind::veth, "fe80::2"), on(3, Kind::veth, "fe80::3"),
                         on(4, Kind::bridge, "10.4.0.1")}) ==
          ips({"fe80::2", "10.4.0.1", "fe80::3"}));
}

// What the side that accepted a connection from `origin` keeps.
std::vector<IpAddress> learnt(const std::vector<IpAddress>& listed, const IpAddress& origin,
                              const std::vector<InterfaceAddress>& own)
{
    const Host host = Host::of(listed);
    const Greeting hello{
        .preamble = {}, .port = 4000, .host = host, .more = MoreAddresses::beside(host, listed)};
    const LocalNetwork here{own, {}};
    ResumeState resume;
    resume.learn_addresses(hello, {.ip = origin, .seen_from = &here}, std::nullopt);
    CHECK(resume.is_first_address_sure);
    CHECK_EQ(resume.addresses.capacity(), resume.addresses.size());
    std::vector<IpAddress> kept;
    for (const SocketAddress& address : resume.addresses) {
        CHECK_EQ(address.port, 4000);
        kept.push_back(address.ip);
    }
    return kept;
}

TEST(a_peer_learns_the_address_in_use_and_then_those_that_are_not_its_own)
{
    const auto listed = ips({"fd01::2", "fd02::2", "172.17.0.1", "fd03::2", "127.0.0.1"});
    CHECK(learnt(listed, ip("fd03::2"), {on(2, Kind::bridge, "172.17.0.1")}) ==
          ips({"fd03::2", "fd01::2", "fd02::2"}));
}

TEST(a_peer_learns_link_local_addresses_with_scopes_and_within_a_limit)
{
    const auto scoped = [](const char* text, unsigned scope) { return ip(text).with_scope(scope); };
    std::vector own{on(2, Kind::physical, "fe80::a"), on(3, Kind::physical, "fe80::1")};
    std::vector listed = ips({"fe80::a", "fe80::b"});
    CHECK(learnt(listed, scoped("fe80::b", 3), own) ==
          std::vector{scoped("fe80::b", 3), scoped("fe80::a", 3), scoped("fe80::b", 2)});

    for (unsigned i = 4; i < 40; ++i) {
        own.push_back(on(i, Kind::veth, "fe80::1"));
        listed.push_back(*ip("fe80::100").plus(i));
    }
    CHECK_EQ(LocalNetwork(own, {}).ways_to(listed[0]).size(), 16);
    CHECK_EQ(learnt(listed, scoped("fe80::b", 3), own).size(), 64);
}

TEST(a_printed_name_shows_the_id_and_not_the_secret)
{
    Name name = Name::of({ip("fd00::1"), 4000});
    CHECK_EQ(name.text(), "weft://[fd00::1]:4000");
    name.secret.fill(std::byte{0xab});
    CHECK_EQ(name.text(), concat("weft://", hex(name.key()), "@[fd00::1]:4000"));
    CHECK_NE(hex(name.key()), "abababababababab");
}

TEST(a_name_with_an_address_of_more_than_four_words_is_refused)
{
    Name name{.host = {}, .port = 4000};
    for (const int ends : {0b001'0000, 0b010'0001, 0b100'0011, 0b1100'0000}) {
        name.host.ends = ends;
        CHECK(!Name::decode(&name));
    }
    name.host.ends = 0b100'1000;
    CHECK(Name::decode(&name).value().is_reachable());
    name.host.ends = Host::incomplete;
    CHECK(!Name::decode(&name).value().is_reachable());
}

} // namespace
} // namespace weft
