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

TEST(a_name_keeps_the_best_addresses_that_fit)
{
    const std::vector all{ip("10.0.0.1"), ip("fd00::1"),  ip("fd00::2"), ip("fd00::3"),
                          ip("10.0.0.2"), ip("10.0.0.3"), ip("10.0.0.4")};
    CHECK(Host::of(all).addresses() == std::vector{all[0], all[4], all[5], all[1], all[2]});
}

TEST(a_printed_name_shows_the_id_and_not_the_secret)
{
    Name name = Name::of({ip("fd00::1"), 4000});
    CHECK_EQ(name.text(), "weft://[fd00::1]:4000");
    name.secret.fill(std::byte{0xab});
    CHECK_EQ(name.text(), concat("weft://", hex(name.key()), "@[fd00::1]:4000"));
    CHECK_NE(hex(name.key()), "abababababababab");
}

TEST(a_name_that_claims_more_addresses_than_fit_is_refused)
{
    Name name{.host = {}};
    for (const int counts : {0x0c, 0x30, 0x24, 0xff}) {
        name.host.counts = counts;
        CHECK(!Name::decode(&name));
    }
    name.host.counts = 0x23;
    CHECK(Name::decode(&name).has_value());
}

} // namespace
} // namespace weft
