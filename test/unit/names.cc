// Names: which addresses they hold, how they print, and which are refused.
#include "base/text.h"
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
