#include "worker/progress_thread.h"

#include <poll.h>

#include "worker/queue_listing.h"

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
constexpr Duration longest_idle_spin = 100us;
constexpr Duration longest_visit = 10ms;

} // namespace

ProgressThread::ProgressThread(ProgressLock& lock, DataPath& data_path,
                               ConnectionManager& connection_manager, Triggers& triggers,
                               bool is_automatic)
    : lock_(lock), data_path_(data_path), connection_manager_(connection_manager),
      triggers_(triggers), waker_(is_automatic ? std::make_shared<Waker>() : nullptr),
      pace_(quickest), pace_while_polled_(is_automatic ? slowest_when_automatic : slowest),
      thread_(
          "weft", [this](const std::stop_token& stop) { take_turn(stop); },
          [this] { data_path_.alarm().summon(); })
{
    data_path_.counters().set_has_queues(true);
}

ProgressThread::~ProgressThread()
{
    data_path_.counters().set_has_queues(false);
}

void ProgressThread::take_turn(const std::stop_token& stop)
{
    try {
        wait_and_work(stop);
        triggers_.start_due({.stop = stop});
        if (data_path_.counters().are_queues_wanted()) {
            const ProgressLock::Guest guest{lock_, stop};
            data_path_.counters().show_queues([this](page::Queues& queues) {
                list_waiting(data_path_.engine().receiver(), queues);
            });
        }
    } catch (const ProgressLock::GaveUp&) { // It is being stopped.
    }
}

void ProgressThread::wait_and_work(const std::stop_token& stop)
{
    std::array<pollfd, 3> watched{{{data_path_.alarm().fd(), POLLIN, 0},
                                   {data_path_.control_sockets().fd(), POLLIN, 0},
                                   {is_standing_in_ ? waker_->fd() : -1, POLLIN, 0}}};
    const timespec timeout = time_until(std::min(next_tick_, next_service_));
    ppoll(watched.data(), watched.size(), &timeout, nullptr);

    const Instant now = Clock::now();
    const bool has_rung = watched[0].revents != 0;
    bool has_callers = watched[1].revents != 0 || now >= next_service_;
    const std::uint64_t polls = data_path_.polls();
    const bool has_polled = std::exchange(polls_seen_, polls) != polls;
    is_standing_in_ = false;
    next_tick_ = now + pace_;
    if (has_polled && pace_ == pace_while_polled_ && !has_rung && !has_callers &&
        !data_path_.may_block())
        return;

    const ProgressLock::Guest guest{lock_, stop};
    if (has_rung)
        has_callers |= data_path_.alarm().silence();
    if (has_callers) {
        next_service_ = now; // if this throws, try again
        next_service_ = connection_manager_.serve(now);
        if (data_path_.flush_all())
            data_path_.wake_refused();
        if (has_rung || watched[1].revents != 0) {
            // A new peer is about to send, and may need an answer.
            pace_ = quickest;
            last_move_ = now;
        }
        if (has_rung || !has_polled)
            step_in(guest);
    } else if (has_rung || !has_polled) {
        const bool has_moved = step_in(guest);
        pace_ = next_pace(has_moved || has_rung, Clock::now());
    } else {
        pace_ = pace_while_polled_;
        data_path_.review_blocking();
        if (data_path_.owes_output())
            data_path_.alarm().set();
    }
    if (has_polled)
        pace_ = std::min(pace_, pace_while_polled_);
    next_tick_ = Clock::now() + pace_;
    if (waker_ && !has_polled)
        stand_in();
}

void ProgressThread::stand_in()
{
    waker_->arm();
    is_standing_in_ = !data_path_.prepare_to_sleep(waker_);
    if (!is_standing_in_)
        next_tick_ = {};
}

bool ProgressThread::step_in(const ProgressLock::Guest& guest)
{
    if (!data_path_.progress())
        return false;
    const Engine& engine = data_path_.engine();

    const Instant start = Clock::now();
    for (Instant now = start, last_move = start;
         (data_path_.owes_output() || engine.expects_input()) && !guest.is_in_the_way() &&
         now - last_move < longest_idle_spin && now - start < longest_visit;
         now = Clock::now()) {
        if (data_path_.progress())
            last_move = Clock::now();
    }
    return true;
}

Duration ProgressThread::next_pace(bool has_moved, Instant now)
{
    if (has_moved)
        last_move_ = now;
    const Engine& engine = data_path_.engine();
    // Whoever sleeps on the links is woken for the next step.
    const bool is_busy =
        (data_path_.owes_output() || engine.expects_input()) && !waker_ && !data_path_.is_awaited();
    if (is_busy && now - last_move_ < eagerness)
        return quickest;
    return std::min(2 * pace_, has_moved || is_busy ? slowest_with_traffic : slowest);
}

} // namespace weft
