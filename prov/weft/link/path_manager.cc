#include "link/path_manager.h"

#include <algorithm>
#include <numeric>

#include "wire/stripe.h"

namespace weft {
namespace {

using namespace std::chrono_literals;

constexpr Duration shortest_epoch = 30ms;
constexpr unsigned round_trips_per_epoch = 6;
// Sockets take bytes in lumps, which must be small against an epoch.
constexpr std::size_t epoch_bytes_per_subflow = 512_KiB;
// A longer gap between writes is the application's, unless the subflows were full.
constexpr Duration longest_gap = 4ms;

// Of the throughput. A second interface may be much slower than the first.
constexpr double least_gain_by_path = 1.08;
constexpr double least_gain_by_doubling = 1.2;
constexpr double least_left_by_cut = 0.96;
// More than this from one epoch to the next is TCP's slow start, and would pass for a gain.
constexpr double steady_rise = 1.25;

constexpr unsigned epochs_to_first_retry = 8;
constexpr unsigned epochs_to_first_cut = 32;
// Each pause is four times the last, so many times.
constexpr unsigned most_backoffs = 3;
constexpr Duration pause_after_outage = 1s;

constexpr Duration idle_time = 2s;
constexpr std::size_t bytes_while_idle = 256_KiB;

} // namespace

void PathManager::Retry::put_off(Instant now, Duration least)
{
    due = now + least * (1U << 2 * std::min(failures++, most_backoffs));
}

unsigned PathManager::total(unsigned Path::*count) const
{
    return std::transform_reduce(paths_.begin(), paths_.end(), 0U, std::plus{}, std::mem_fn(count));
}

Duration PathManager::epoch_length() const
{
    return std::max(shortest_epoch, round_trips_per_epoch * round_trip_);
}

// ---- What happens to the subflows

void PathManager::on_connected(std::span<const SocketAddress> addresses, Duration round_trip)
{
    take_back_trial();
    std::vector<Path> paths;
    for (const SocketAddress& address : addresses) {
        const auto known =
            std::ranges::find(paths_, address.ip, [](const Path& path) { return path.address.ip; });
        Path& path = paths.emplace_back(known == paths_.end() ? Path{address} : *known);
        path.address = address;
        path.open = path.spare = 0;
    }
    paths_ = std::move(paths);
    paths_[home].open = 1;
    round_trip_ = round_trip;
    start_afresh();
}

void PathManager::on_unreachable(PathId path, Instant now)
{
    take_back_trial();
    Path& failed = paths_[path];
    failed.used = std::min(failed.used, failed.open);
    failed.spare = 0;
    if (failed.has_helped)
        failed.growth.due = std::max(failed.growth.due, now + pause_after_outage);
    else
        failed.growth.put_off(now, epochs_to_first_retry * epoch_length());
    start_afresh();
}

// A path may pass a handshake and drop all large packets, and each try of that stalls the stream.
void PathManager::on_stalled(PathId path, Instant now)
{
    take_back_trial();
    Path& failed = paths_[path];
    failed.used = failed.spare = 0;
    failed.outage.put_off(now, pause_after_outage);
    failed.growth.due = failed.outage.due;
    start_afresh();
}

void PathManager::rest_if_idle(Instant now)
{
    if (is_resting_ || now - last_busy_ < idle_time)
        return;
    take_back_trial();
    for (Path& path : paths_)
        path.spare = 0;
    is_resting_ = true;
}

// ---- Measuring

void PathManager::start_afresh()
{
    if (total(&Path::used) == 0)
        paths_[home].used = 1;
    epoch_ = {};
    is_settling_ = true;
    rate_ = 0;
}

bool PathManager::is_epoch_over() const
{
    if (is_settling_)
        return epoch_.busy >= std::max(shortest_epoch / 3, round_trips_per_epoch * round_trip_);
    return epoch_.busy >= epoch_length() &&
           epoch_.bytes >= epoch_bytes_per_subflow * (1 + total(&Path::used));
}

bool PathManager::on_written(std::size_t size, bool is_short, Instant now)
{
    const Duration gap = now - std::exchange(last_write_, now);
    epoch_.busy +=
        std::exchange(was_short_, is_short) ? gap : std::min(gap, longest_gap + round_trip_);
    epoch_.bytes += size;
    epoch_.has_backlog |= is_short;
    if ((bytes_since_busy_ += size) >= bytes_while_idle) {
        bytes_since_busy_ = 0;
        last_busy_ = now;
        if (is_resting_ && epoch_.has_backlog) {
            is_resting_ = false;
            start_afresh();
            return true;
        }
    }
    if (is_resting_ || size == 0 || !is_epoch_over())
        return false;

    const Epoch epoch = std::exchange(epoch_, {});
    const bool is_opening =
        std::ranges::any_of(paths_, [](const Path& path) { return path.open < path.used; });
    if (std::exchange(is_settling_, is_opening) || is_opening)
        return false;
    const double rate =
        static_cast<double>(epoch.bytes) / std::chrono::duration<double>{epoch.busy}.count();
    if (trial_) {
        conclude(rate, now);
        if (is_settling_)
            return true;
    }
    const bool is_steady = rate <= std::exchange(rate_, rate) * steady_rise;
    if (is_steady && !try_growing())
        try_cutting(now);
    if (epoch.has_backlog && !trial_)
        ask_for_spares(now);
    return true;
}

// ---- Trials

// They are opened on all paths at once, since some addresses will never answer.
void PathManager::ask_for_spares(Instant now)
{
    const unsigned room = most_subflows - std::min(most_subflows, total(&Path::used));
    for (Path& path : paths_) {
        if (path.spare == 0 && now >= path.growth.due && total(&Path::spare) < most_subflows)
            path.spare = std::min(std::max(path.used, 1U), room);
    }
}

// The path with the fewest subflows comes first.
bool PathManager::try_growing()
{
    const unsigned room = most_subflows - std::min(most_subflows, total(&Path::used));
    std::optional<PathId> best;
    for (PathId id = 0; id < paths_.size(); ++id) {
        Path& path = paths_[id];
        path.spare = std::min(path.spare, room);
        if (path.spare > 0 && path.open >= path.used + path.spare &&
            (!best || path.used < paths_[*best].used))
            best = id;
    }
    if (best)
        start_trial(*best, paths_[*best].used + paths_[*best].spare);
    return best.has_value();
}

void PathManager::try_cutting(Instant now)
{
    const auto is_due = [&](const Path& path) { return path.used > 0 && now >= path.cut.due; };
    // The home path comes last: on its own it needs no other socket.
    const auto path = std::find_if(paths_.rbegin(), paths_.rend(), is_due);
    if (path != paths_.rend() && total(&Path::used) > 1)
        start_trial(static_cast<PathId>(paths_.rend() - path - 1), path->used / 2);
}

void PathManager::start_trial(PathId path, unsigned used)
{
    Path& tried = paths_[path];
    trial_ = {path, tried.used};
    tried.spare = tried.used - std::min(tried.used, used);
    tried.used = used;
    is_settling_ = true;
}

void PathManager::take_back_trial()
{
    if (const std::optional<Trial> trial = std::exchange(trial_, std::nullopt)) {
        paths_[trial->path].used = trial->used_before;
        paths_[trial->path].spare = 0;
        is_settling_ = true;
    }
}

void PathManager::conclude(double rate, Instant now)
{
    Path& path = paths_[trial_->path];
    const bool has_grown = path.used > trial_->used_before;
    // Doubling one of several paths can add only a part of what it would alone.
    const double part = static_cast<double>(trial_->used_before) /
                        (total(&Path::used) - path.used + trial_->used_before);
    const double least_gain = std::max(least_gain_by_path, 1 + (least_gain_by_doubling - 1) * part);
    const Duration to_retry = epochs_to_first_retry * epoch_length();
    const Duration to_cut = epochs_to_first_cut * epoch_length();

    if (rate < rate_ * (has_grown ? least_gain : least_left_by_cut)) {
        has_grown ? path.growth.put_off(now, to_retry) : path.cut.put_off(now, to_cut);
        return take_back_trial();
    }
    if (has_grown) {
        path.has_helped = true;
        path.growth = path.outage = {};
        for (Path& any : paths_)
            any.cut = {.due = now + to_cut};
    } else {
        // If that was a fluke, it should not last.
        path.growth.due = now + to_cut;
    }
    path.spare = 0;
    trial_.reset();
    rate_ = rate;
}

} // namespace weft
