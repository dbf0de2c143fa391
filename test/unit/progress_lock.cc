// TSan makes this lock an ordinary mutex, so its fast path needs a test with real threads.
#include "base/progress_lock.h"

#include <thread>
#include <vector>

#include "support/check.h"

namespace weft {
namespace {

template <Callers callers>
void check_exclusion(unsigned application_threads)
{
    constexpr unsigned visits = 2000;
    ProgressLock lock{callers};
    volatile std::uint64_t total = 0;
    const auto add_one = [&] {
        total = total + 1;
        return 0;
    };
    std::atomic<bool> is_done{false};
    std::atomic<std::uint64_t> calls{0};
    {
        std::vector<std::jthread> threads;
        while (threads.size() < application_threads) {
            threads.emplace_back([&] {
                std::uint64_t own_calls = 0;
                for (; !is_done.load(std::memory_order_relaxed); ++own_calls)
                    lock.run<callers>(add_one);
                calls += own_calls;
            });
        }
        for (unsigned visit = 0; visit < visits; ++visit) {
            std::this_thread::sleep_for(std::chrono::microseconds{1});
            const ProgressLock::Guest guest{lock};
            add_one();
        }
        is_done = true;
    }
    CHECK_EQ(std::uint64_t{total}, calls + visits);
}

TEST(a_guest_excludes_the_application)
{
    check_exclusion<Callers::serialized>(1);
    check_exclusion<Callers::concurrent>(1);
}

TEST(concurrent_callers_exclude_each_other)
{
    check_exclusion<Callers::concurrent>(3);
}

} // namespace
} // namespace weft
