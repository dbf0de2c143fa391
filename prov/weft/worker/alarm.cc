#include "worker/alarm.h"

#include <sys/timerfd.h>

namespace weft {

Alarm::Alarm()
    : timer_(Fd::opened_to("create a timer", [] {
          return timerfd_create(CLOCK_MONOTONIC, TFD_NONBLOCK | TFD_CLOEXEC);
      }))
{}

void Alarm::set_timer(Duration wait) const
{
    const itimerspec when{.it_interval = {},
                          .it_value = {0, std::chrono::nanoseconds{wait}.count()}};
    timerfd_settime(timer_.get(), 0, &when, nullptr);
}

// Setting the timer would take back a summons that the progress thread has not seen yet.
void Alarm::ring_after(Duration wait)
{
    rings_at_ = Clock::now() + wait;
    if (!is_summoned_.load(std::memory_order_relaxed))
        set_timer(wait);
}

void Alarm::clear()
{
    ring_after(Duration::zero()); // which stops a timer
    rings_at_ = never;
}

void Alarm::summon()
{
    is_summoned_ = true;
    set_timer(std::chrono::nanoseconds{1});
}

bool Alarm::silence()
{
    set_timer(Duration::zero());
    rings_at_ = never;
    return is_summoned_.exchange(false);
}

} // namespace weft
