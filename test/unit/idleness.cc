// When a poller gives its core away.
#include "worker/idleness.h"

#include "support/check.h"

namespace weft {
namespace {

using namespace std::chrono_literals;

// A core on a host that has eight. A yield gives it to the rival, if there is one.
struct FakeCore {
    static Instant now() { return time; }
    static const void* thread() { return nullptr; }
    static std::size_t cores() { return 8; }
    static long switches() { return ++system_calls, switch_count; }

    static void yield()
    {
        ++system_calls;
        ++yields;
        if (rivals_turn == 0us || time < rival_is_eligible_at)
            return;
        ++switch_count;
        time += rivals_turn;
    }

    static inline Instant time;
    static inline Duration rivals_turn;
    static inline Instant rival_is_eligible_at;
    static inline long switch_count = 0;
    static inline long system_calls = 0;
    static inline long yields = 0;
};

struct IdlePoller {
    // Returns how long it has spun.
    Duration wait_until(auto has_come)
    {
        Duration spun{};
        for (; !has_come(); spun += poll_cost) {
            FakeCore::time += poll_cost;
            if (!idleness.try_go_on() && idleness.should_yield([&] { return local_peers; }))
                idleness.yield();
        }
        idleness.end();
        return spun;
    }

    void wait_for_other_core(Duration length, int times = 1)
    {
        for (; times > 0; --times)
            wait_until([due = FakeCore::time + length] { return FakeCore::time >= due; });
    }

    // Returns the mean spin.
    Duration wait_for_rival(int times)
    {
        Duration spun{};
        for (int wait = 0; wait < times; ++wait)
            spun += wait_until([seen = FakeCore::switch_count] { //
                return FakeCore::switch_count != seen;
            });
        return spun / times;
    }

    Duration poll_cost = 10ns;
    std::size_t local_peers = 1;
    Idleness<FakeCore> idleness{};
};

TEST(a_poller_with_a_core_to_itself_makes_system_calls_only_in_a_long_wait)
{
    IdlePoller poller;
    for (int round = 0; round < 3; ++round) {
        FakeCore::system_calls = 0;
        for (const Duration length : {1us, 20us, 450us})
            poller.wait_for_other_core(length, 10);
        CHECK_EQ(FakeCore::system_calls, 0);
        poller.wait_for_other_core(5ms);
        CHECK_GT(FakeCore::system_calls, 0);
        CHECK_LT(FakeCore::system_calls, 300);
    }
}

TEST(a_poller_whose_peer_needs_its_core_hardly_spins_whatever_a_poll_costs)
{
    FakeCore::rivals_turn = 2us;
    for (const Duration poll_cost : {5ns, 60ns}) {
        IdlePoller poller{poll_cost};
        CHECK(poller.wait_for_rival(1) < 700us);
        CHECK(poller.wait_for_rival(1000) < 5us);
    }
}

// If it is preempted first, its peer answers meanwhile, and it never learns to yield.
TEST(a_poller_whose_polls_are_slow_still_yields_within_its_time_slice)
{
    FakeCore::rivals_turn = 2us;
    CHECK(IdlePoller{2us}.wait_for_rival(1) < 1500us);
}

TEST(a_poller_hardly_spins_for_one_of_many_peers_on_its_core)
{
    FakeCore::rivals_turn = 10ms;
    CHECK(IdlePoller{}.wait_for_rival(1000) < 25us);
}

TEST(a_poller_goes_on_yielding_while_the_kernel_passes_over_its_peer)
{
    FakeCore::rivals_turn = 2us;
    IdlePoller poller;
    poller.wait_for_rival(100);
    FakeCore::rival_is_eligible_at = FakeCore::time + 400us;
    poller.wait_for_rival(1);
    CHECK(poller.wait_for_rival(100) < 3us);
}

TEST(a_poller_stops_making_system_calls_once_its_rival_has_left)
{
    FakeCore::rivals_turn = 2us;
    IdlePoller poller;
    poller.wait_for_rival(100);
    FakeCore::rivals_turn = 0us;
    poller.wait_for_other_core(5us, 40);
    FakeCore::system_calls = 0;
    poller.wait_for_other_core(100us, 100);
    CHECK_EQ(FakeCore::system_calls, 0);
}

TEST(a_poller_whose_peer_is_elsewhere_does_not_yield_to_a_thread_that_computes)
{
    FakeCore::rivals_turn = 3ms;
    IdlePoller poller;
    for (int round = 0; round < 10; ++round) {
        poller.wait_for_other_core(2ms);
        FakeCore::yields = 0;
        for (const Duration length : {1us, 100us})
            poller.wait_for_other_core(length, 3);
        CHECK_EQ(FakeCore::yields, 0);
    }
}

TEST(a_poller_with_more_peers_than_the_host_has_cores_needs_no_long_wait_to_yield)
{
    IdlePoller poller{.local_peers = 8};
    poller.wait_for_other_core(1ms);
    CHECK_LT(FakeCore::yields, 100); // while nobody takes the core
    FakeCore::rivals_turn = 2us;
    CHECK(poller.wait_for_rival(1) < 20us);
    CHECK(poller.wait_for_rival(100) < 1us);
}

} // namespace
} // namespace weft
