// When a poller gives its core away.
#include "api/idleness.h"

#include "support/check.h"

namespace weft {
namespace {

int yields_in(int polls, std::size_t local_peers)
{
    Idleness idleness;
    int yields = 0;
    for (int poll = 0; poll < polls; ++poll) {
        if (!idleness.try_go_on() && idleness.should_yield([&] { return local_peers; }))
            ++yields;
    }
    return yields;
}

TEST(a_poller_with_few_peers_yields_only_after_a_long_wait)
{
    CHECK_EQ(yields_in(50'000, 0), 0);
    CHECK_GT(yields_in(100'000, 0), 0);
}

// With rivals it would yield over 6,000 times. Each real interruption adds 32.
TEST(a_poller_with_many_peers_seldom_yields_a_core_that_nobody_takes)
{
    const int yields = yields_in(100'000, 1'000'000);
    CHECK_GT(yields, 0);
    CHECK_LT(yields, 2'000);
}

} // namespace
} // namespace weft
