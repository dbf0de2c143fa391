#include "worker/background_progress.h"

namespace weft {
namespace {

using namespace std::chrono_literals;

constexpr Duration quickest = Alarm::delay;
constexpr Duration slowest_with_traffic = 8ms;
// How long a transfer that is stuck keeps the quickest pace.
constexpr Duration eagerness = 1s;
constexpr Duration slowest = 128ms;
// How soon automatic progress notices that the application has stopped polling.
constexpr Duration slowest_when_automatic = 2ms;
// It takes this from an application that computes. A local peer that polls answers at once.
constexpr Duration longest_local_spin = 15us;
constexpr Duration longest_network_spin = 100us;
constexpr Duration longest_visit = 10ms;

} // namespace

BackgroundProgress::BackgroundProgress(PollSet& set, bool is_automatic)
    : set_(set), waker_(is_automatic ? std::make_shared<Waker>() : nullptr), pace_(quickest),
      pace_while_polled_(is_automatic ? slowest_when_automatic : slowest)
{}

Instant BackgroundProgress::visit(bool has_rung, bool has_events)
{
    using enum PollSet::Driver;
    const Instant next =
        look_after(has_rung, has_events, set_.driver.exchange(being_decided) == asking_for_thread);
    // A request that has come meanwhile is left for the next visit.
    PollSet::Driver driver = being_decided;
    const bool is_asked_for =
        !set_.driver.compare_exchange_strong(driver, is_standing_in_ ? thread : application);
    return is_asked_for && !is_standing_in_ ? Instant{} : next;
}

Instant BackgroundProgress::look_after(bool has_rung, bool has_events, bool is_asked_for)
{
    const Instant now = Clock::now();
    const std::uint64_t polls = set_.polls();
    const bool has_polled = std::exchange(polls_seen_, polls) != polls && !is_asked_for;
    bool needs_service = has_events || now >= next_service_;
    is_standing_in_ = false;
    if (has_polled && pace_ == pace_while_polled_ && !has_rung && !needs_service &&
        !set_.may_block())
        return std::min(now + pace_, next_service_);

    const ProgressLock::Guest guest{*set_.lock(), patience};
    if (has_rung)
        needs_service |= set_.alarm().silence();
    if (needs_service) {
        next_service_ = now; // if this throws, try again
        next_service_ = set_.serve(now);
        if (has_rung || has_events) {
            // A new peer is about to send and may need an answer, or one has rung for it.
            pace_ = quickest;
            last_move_ = now;
        }
        if (has_rung || has_events || !has_polled)
            step_in(guest);
    } else if (has_rung || !has_polled) {
        const bool has_moved = step_in(guest);
        pace_ = next_pace(has_moved || has_rung, Clock::now());
    } else {
        pace_ = pace_while_polled_;
        set_.review_blocking();
        if (set_.owes_output())
            set_.alarm().set();
    }

    if (has_polled) {
        pace_ = std::min(pace_, pace_while_polled_);
    } else {
        set_.links().park_quiet();
        if (waker_) {
            waker_->arm();
            is_standing_in_ = !set_.prepare_to_sleep(waker_);
            if (!is_standing_in_)
                return now;
        }
    }
    return std::min(Clock::now() + pace_, next_service_);
}

bool BackgroundProgress::step_in(const ProgressLock::Guest& guest)
{
    if (!set_.progress())
        return false;

    const Duration longest_idle_spin =
        set_.links().is_all_local() ? longest_local_spin : longest_network_spin;
    const Instant start = Clock::now();
    for (Instant now = start, last_move = start;
         (set_.owes_output() || set_.expects_input()) && !guest.is_in_the_way() &&
         now - last_move < longest_idle_spin && now - start < longest_visit;
         now = Clock::now()) {
        if (set_.progress())
            last_move = Clock::now();
    }
    return true;
}

Duration BackgroundProgress::next_pace(bool has_moved, Instant now)
{
    if (has_moved)
        last_move_ = now;
    // Whoever sleeps on the links is woken for the next step.
    const bool is_busy =
        (set_.owes_output() || set_.expects_input()) && !waker_ && !set_.is_awaited();
    if (is_busy && now - last_move_ < eagerness)
        return quickest;
    return std::min(2 * pace_, has_moved || is_busy ? slowest_with_traffic : slowest);
}

} // namespace weft
