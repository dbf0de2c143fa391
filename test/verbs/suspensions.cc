// The RDMA write by which a region's owner suspends the direct accesses of a peer.
#include "recorded.h"

#include <algorithm>

namespace weft::test {
namespace {

// Closes a region that a has used, and returns b's write.
shim::Request suspend_by_closing(Window& window)
{
    const std::size_t before = shim::record().requests.size();
    window.close();
    const std::vector<shim::Request> requests = shim::record().requests;
    const auto during = std::span{requests}.subspan(before);
    const auto found = std::ranges::find(during, IBV_WR_RDMA_WRITE, &shim::Request::opcode);
    CHECK(found != during.end());
    return *found;
}

} // namespace

TEST(no_peer_can_read_the_word_by_which_it_or_another_suspends_this_side)
{
    const RecordedRail rail;
    VerbsPair pair;
    Window window{pair.b, B, 8};
    await_direct_access(pair.a, window.at());
    const shim::Request suspension = suspend_by_closing(window);
    pair.check_round_trip();

    const std::vector<shim::Registration> all = shim::record().registrations;
    const auto words = std::ranges::find_if(all, [&](const shim::Registration& one) {
        return one.handle && one.handle->rkey == suspension.key;
    });
    CHECK(words != all.end());
    for (const shim::Registration& one : all) {
        if (one.handle && one.start < words->start + words->size &&
            words->start < one.start + one.size)
            CHECK_EQ(one.access & remote_access, unsigned{IBV_ACCESS_REMOTE_WRITE});
    }

    shim::repeat_read(suspension, suspension.queue_pair);
    wait_until([] { return shim::status_of_repeated_read().has_value(); });
    CHECK(shim::status_of_repeated_read() == IBV_WC_REM_ACCESS_ERR);
}

TEST(on_mana_nothing_is_inline_and_direct_puts_and_suspensions_still_work)
{
    const RecordedRail rail{"mana,no-srq,no-windows"};
    VerbsPair pair;
    Window window{pair.b, B, lent_sized};
    await_direct_access(pair.a, window.at());
    for (const std::size_t size : {std::size_t{8}, lent_sized}) {
        const Note note{"size", size};
        const auto put = [&] { succeeds(write(pair.a, window.at(), size, {.seed = size})); };
        CHECK_EQ(growth_of(pair.a, Counter::direct_accesses, put), 1);
        check_pattern(window.bytes().first(size), size);
    }

    suspend_by_closing(window);
    CHECK_NE(finishes(write(pair.a, window.at(), 8, {.flags = FI_DELIVERY_COMPLETE})).err, 0);
    check_pattern(window.bytes(), lent_sized);
    pair.check_round_trip();
    CHECK_EQ(std::ranges::count(shim::record().requests, true, &shim::Request::is_inline), 0);
    for (const Endpoint* endpoint : {&pair.a, &pair.b}) {
        check_stayed_on_verbs(*endpoint);
        CHECK_EQ(on_verbs(*endpoint, Counter::reconnects), 0);
    }
}

} // namespace weft::test
