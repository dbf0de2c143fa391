// TSan makes this lock an ordinary mutex, so its fast path needs a test with real threads.
#include "base/os/progress_lock.h"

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

TEST(locks_can_be_united_while_they_are_in_use)
{
    for (unsigned round = 0; round < 50; ++round) {
        const std::array locks{std::make_shared<ProgressLock>(Callers::concurrent),
                               std::make_shared<ProgressLock>(Callers::concurrent),
                               std::make_shared<ProgressLock>(Callers::concurrent)};
        std::atomic<bool> are_united{false};
        volatile unsigned total = 0;
        constexpr unsigned calls_each = 5000;
        {
            std::vector<std::jthread> threads;
            threads.reserve(locks.size());
            for (const auto& lock : locks) {
                threads.emplace_back([&] {
                    while (!lock->run<Callers::concurrent>([&] { return are_united.load(); }))
                        std::this_thread::yield();
                    for (unsigned call = 0; call < calls_each; ++call)
                        lock->run<Callers::concurrent>([&] { total = total + 1; });
                });
            }
            ProgressLock::unite(locks[0], locks[1]);
            ProgressLock::unite(locks[2], locks[0]);
            ProgressLock::unite(locks[1], locks[2]);
            are_united = true;
        }
        CHECK_EQ(unsigned{total}, locks.size() * calls_each);
    }
}

} // namespace
} // namespace weft
