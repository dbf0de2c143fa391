#include "wait.h"

#include "mirror.h"

#include <sched.h>
#include <unistd.h>

#include <chrono>
#include <vector>

namespace weft::test {
namespace {

thread_local std::vector<Polled*> attached;

} // namespace

void Polled::attach()
{
    detach();
    attached.push_back(this);
}

void Polled::detach()
{
    std::erase(attached, this);
}

void poll_attached()
{
    for (Polled* polled : attached)
        polled->poll();
}

void detach_all()
{
    attached.clear();
}

void wait_until(const std::function<bool()>& done, Where where, int patience_seconds)
{
    // On a busy host a yield can cost a whole time slice, which a few more polls often save.
    constexpr unsigned polls_per_yield = 32;

    using Clock = std::chrono::steady_clock;
    const std::chrono::seconds patience{patience_seconds * (sanitized() || in_guest() ? 3 : 1)};
    const auto deadline = Clock::now() + patience;
    Mirror::reconcile_all();
    for (unsigned polls = 1; !done(); ++polls) {
        poll_attached();
        if (polls % polls_per_yield != 0)
            continue;
        if (Clock::now() > deadline)
            fail("still waiting after " + std::to_string(patience.count()) + " s", where);
        sched_yield();
        Mirror::reconcile_all();
    }
    Mirror::reconcile_all();
}

void settle()
{
    for (int round = 0; round < 10; ++round) {
        for (int polls = 0; polls < 200; ++polls)
            poll_attached();
        sleep_ms(1);
    }
    Mirror::reconcile_all();
}

void check_wins_race(int attempts, const std::function<bool()>& attempt, Where where)
{
    for (int made = 1; !attempt(); ++made) {
        if (made == attempts)
            fail("the outcome was wrong in all " + std::to_string(attempts) + " attempts", where);
    }
}

void sleep_ms(unsigned milliseconds)
{
    usleep(milliseconds * 1000);
}

} // namespace weft::test
