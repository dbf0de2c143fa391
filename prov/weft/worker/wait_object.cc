#include "worker/wait_object.h"

#include "base/log.h"
#include "base/os/backoff.h"

namespace weft {
namespace {

using namespace std::chrono_literals;

// About what it costs to sleep and be woken.
constexpr Duration longest_spin = 30us;
// After a wait that took longer, the next does not spin at all.
constexpr Duration brief_wait = 250us;
// Traffic that completes nothing, such as an acknowledgement, need not fail fi_trywait.
constexpr unsigned tries_to_come_to_rest = 4;

} // namespace

WaitObject::WaitObject(fi_wait_obj kind) : kind_(kind)
{
    if (kind != FI_WAIT_NONE && kind != FI_WAIT_YIELD && !sleeps()) {
        throw Error(
            FI_ENOSYS, "wait_obj ", static_cast<int>(kind),
            " is not offered; use FI_WAIT_NONE, FI_WAIT_UNSPEC, FI_WAIT_FD or FI_WAIT_YIELD");
    }
}

int WaitObject::control(int command, void* argument) const
{
    if (command != FI_GETWAITOBJ && command != FI_GETWAIT)
        return -FI_ENOSYS;
    if (!argument)
        return -FI_EINVAL;
    if (command == FI_GETWAITOBJ)
        *static_cast<fi_wait_obj*>(argument) = kind_;
    else if (sleeps())
        *static_cast<int*>(argument) = waker_->fd();
    else
        return -FI_ENODATA;
    return 0;
}

bool WaitObject::wait(const Goal& goal, InterruptibleWait& wait)
{
    const Waker::Waiter waiter{*waker_};
    const Instant start = Clock::now();
    bool is_in_first_spin = was_brief_.load(std::memory_order_relaxed) && spins_.should_spin();
    Instant spin_until = is_in_first_spin ? start + longest_spin : start;
    for (Backoff backoff;;) {
        const Progress progress = goal.poll();
        const Instant now = Clock::now();
        if (progress == Progress::enough || wait.is_over(now)) {
            was_brief_.store(now - start < brief_wait, std::memory_order_relaxed);
            if (is_in_first_spin && progress == Progress::enough)
                spins_.on_success();
            return progress == Progress::enough;
        }
        if (now >= std::min(spin_until, start + longest_spin))
            wait.attend_to_signals(now);
        if (progress == Progress::some) {
            spin_until = now + longest_spin;
            backoff = {};
        } else if (now >= spin_until) {
            if (std::exchange(is_in_first_spin, false))
                spins_.on_failure();
            if (!try_to_sleep(goal, wait))
                backoff.pause([&](Duration nap) { wait.sleep({}, now + nap); });
        }
    }
}

// Returns false if this wait has to poll instead.
bool WaitObject::try_to_sleep(const Goal& goal, InterruptibleWait& wait)
{
    if (!sleeps())
        return false;
    try {
        const Waker::Generation generation = waker_->arm();
        if (!goal.prepare_to_sleep() && goal.poll() == Progress::none)
            waker_->sleep(generation, wait);
        return true;
    } catch (const Error& error) {
        log::notice(concat(error.what(), ", so waits poll"));
        return false;
    }
}

int WaitObject::try_wait(const Goal& goal)
{
    if (!sleeps())
        return -FI_EINVAL;
    for (unsigned tries = 0; tries < tries_to_come_to_rest; ++tries) {
        waker_->arm();
        waker_->lend();
        const bool has_moved = goal.prepare_to_sleep();
        const Progress progress = goal.poll();
        if (progress == Progress::enough)
            break;
        if (!has_moved && progress == Progress::none)
            return 0;
    }
    return -FI_EAGAIN;
}

} // namespace weft
