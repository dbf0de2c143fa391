#include "link/path_manager.h"

#include <algorithm>
#include <functional>
#include <numeric>
#include <utility>

#include "wire/stripe.h"

namespace weft {
namespace {

using namespace std::chrono_literals;

constexpr Duration shortest_epoch = 30ms;
constexpr unsigned round_trips_per_epoch = 6;
constexpr unsigned round_trips_to_warm_up = 24; // A new subflow's slow start takes them.
// So that each has had a few turns.
constexpr std::size_t epoch_bytes_per_subflow = 256_KiB;
// A longer gap after the stream has drained is the application's.
constexpr Duration longest_pause = 4ms;

// Of the throughput. Noise can pass for such a gain, and then a cut undoes it.
constexpr double least_gain = 1.08;
constexpr double least_left_by_cut = 0.96;
// One epoch can show a change of these sizes. A smaller one takes the average of several.
constexpr double clear_gain = 1.6;
constexpr double clear_loss = 0.7;
constexpr unsigned epochs_to_average = 4;
// An epoch that is further above the average shows TCP's slow start, which would pass for a gain.
constexpr double steady_rise = least_gain;

constexpr unsigned epochs_to_first_retry = 16;
constexpr unsigned epochs_to_first_cut = 32;
// Each pause is four times the last, so many times.
constexpr unsigned most_backoffs = 3;
constexpr Duration pause_after_outage = 1s;

constexpr Duration idle_time = 2s;
constexpr std::size_t bytes_while_idle = 256_KiB;

} // namespace

double PathManager::Epoch::rate() const
{
    return static_cast<double>(bytes) / std::chrono::duration<double>{busy}.count();
}

// What is older than a few epochs fades.
void PathManager::Epoch::add(const Epoch& later)
{
    if (count == epochs_to_average) {
        busy -= busy / count;
        bytes -= bytes / count--;
    }
    busy += later.busy;
    bytes += later.bytes;
    ++count;
}

void PathManager::Retry::put_off(Instant now, Duration least)
{
    due = now + least * (1U << 2 * std::min(failures++, most_backoffs));
}

unsigned PathManager::total(unsigned Path::*count) const
{
    return std::transform_reduce(paths_.begin(), paths_.end(), 0U, std::plus{}, std::mem_fn(count));
}

unsigned PathManager::room() const
{
    return most_subflows - std::min(most_subflows, total(&Path::used));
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
    epoch_ = {};
    is_resting_ = true;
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
    const bool is_on_trial = trial_ && trial_->path == path;
    take_back_trial();
    Path& failed = paths_[path];
    failed.has_helped |= !is_on_trial;
    failed.used = failed.spare = 0;
    failed.outage.put_off(now, pause_after_outage);
    failed.growth = {.due = failed.outage.due};
}

void PathManager::rest_if_idle(Instant now)
{
    if (is_resting_ || now - last_busy_ < idle_time)
        return;
    take_back_trial();
    for (Path& path : paths_)
        path.spare = 0;
    epoch_ = {};
    is_resting_ = true;
}

// ---- Measuring

void PathManager::start_afresh()
{
    if (total(&Path::used) == 0)
        paths_[home].used = 1;
    settle();
}

void PathManager::settle()
{
    epoch_ = {};
    recent_ = {.count = 0};
    settles_at_ = sent_;
}

Duration PathManager::busy_part_of(Duration gap) const
{
    if (latest_rate_ == 0)
        return gap;
    const std::chrono::duration<double> to_drain{static_cast<double>(sent_ - released_) /
                                                 latest_rate_};
    return gap < to_drain
               ? gap
               : std::min(gap, std::chrono::ceil<Duration>(to_drain) + longest_pause + round_trip_);
}

bool PathManager::is_epoch_over() const
{
    if (settles_at_) {
        return released_ >= *settles_at_ && epoch_.busy >= epoch_length() / 2;
    }
    return epoch_.busy >= epoch_length() &&
           epoch_.bytes >= epoch_bytes_per_subflow * (1 + total(&Path::used));
}

bool PathManager::on_written(StreamPosition sent, StreamPosition released, Instant now)
{
    const Duration busy = busy_part_of(now - std::exchange(last_write_, now));
    const bool had_backlog = std::exchange(has_backlog_, false);
    epoch_.busy += busy;
    epoch_.backlogged += had_backlog ? busy : Duration::zero();
    sent_ = sent;
    const std::size_t size = released - std::exchange(released_, released);
    epoch_.bytes += size;
    if ((bytes_since_busy_ += size) >= bytes_while_idle) {
        bytes_since_busy_ = 0;
        last_busy_ = now;
    }
    if (is_resting_ && had_backlog) {
        is_resting_ = false;
        last_busy_ = now;
        start_afresh();
        return true;
    }
    // The peer acknowledges in lumps, so an epoch starts and ends with one.
    if (is_resting_ || size == 0 || !is_epoch_over())
        return false;
    const Epoch epoch = std::exchange(epoch_, {});
    const bool was_settling = std::exchange(settles_at_, std::nullopt).has_value();
    if (std::ranges::any_of(paths_, [](const Path& path) { return path.open < path.used; }))
        settle();
    if (was_settling || settles_at_)
        return false;
    end_epoch(epoch, now);
    return true;
}

void PathManager::end_epoch(const Epoch& epoch, Instant now)
{
    latest_rate_ = epoch.rate();
    if (trial_)
        return judge_trial(epoch, now);
    recent_.add(epoch);
    // On a long path a trial costs more, and the first subflow takes longer to find its pace.
    const bool is_in_a_hurry = is_ramping_ && epoch_length() == shortest_epoch;
    if (recent_.count >= (is_in_a_hurry ? 2 : epochs_to_average) &&
        latest_rate_ <= recent_.rate() * steady_rise && !try_growing())
        try_cutting(now);
    // Otherwise the application or the peer sets the pace.
    if (epoch.backlogged >= epoch.busy / 4 && !trial_)
        ask_for_spares(now);
}

// ---- Trials

// They are opened on all paths at once, since some addresses will never answer.
void PathManager::ask_for_spares(Instant now)
{
    for (Path& path : paths_) {
        if (path.spare == 0 && now >= path.growth.due && total(&Path::spare) < most_subflows)
            path.spare = std::min(std::max(path.used, 1U), room());
    }
}

// The path with the fewest subflows comes first.
bool PathManager::try_growing()
{
    std::optional<PathId> best;
    for (PathId id = 0; id < paths_.size(); ++id) {
        Path& path = paths_[id];
        path.spare = std::min(path.spare, room());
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
    trial_ = {path, tried.used, recent_.rate(), round_trips_to_warm_up * round_trip_};
    tried.spare = tried.used - std::min(tried.used, used);
    tried.used = used;
    settle();
}

void PathManager::take_back_trial()
{
    if (const std::optional<Trial> trial = std::exchange(trial_, std::nullopt)) {
        paths_[trial->path].used = trial->used_before;
        paths_[trial->path].spare = 0;
        settle();
    }
}

void PathManager::judge_trial(const Epoch& epoch, Instant now)
{
    Path& path = paths_[trial_->path];
    const bool has_grown = path.used > trial_->used_before;
    // At first the subflows' shares are still being found.
    if (std::exchange(trial_->warm_up, trial_->warm_up - epoch.busy) < Duration::zero())
        trial_->sum.add(epoch);
    const Epoch& measured = trial_->sum.count > 0 ? trial_->sum : epoch;
    const double change = measured.rate() / trial_->rate_before;
    const bool is_clear = change >= clear_gain || change <= clear_loss;
    if (!is_clear && trial_->sum.count < epochs_to_average)
        return;

    is_ramping_ = change >= clear_gain;
    if (change >= (has_grown ? least_gain : least_left_by_cut)) {
        recent_ = measured;
        return keep_trial(is_clear, now);
    }
    if (has_grown)
        path.growth.put_off(now, epochs_to_first_retry * epoch_length());
    else
        path.cut.put_off(now, epochs_to_first_cut * epoch_length());
    take_back_trial();
}

// A cut that is in vain costs what the subflows carry, so only one that is likely to hold goes
// soon.
PathManager::Retry PathManager::late_cut(Instant now) const
{
    Retry cut{.failures = 2};
    cut.put_off(now, epochs_to_first_cut * epoch_length());
    return cut;
}

void PathManager::keep_trial(bool is_clear, Instant now)
{
    Path& path = paths_[trial_->path];
    path.spare = 0;
    if (path.used > trial_->used_before) {
        path.has_helped = true;
        path.growth = path.outage = {};
        for (Path& any : paths_)
            any.cut = late_cut(now);
        if (!is_clear && trial_->used_before > 0)
            path.cut = {now + epochs_to_first_cut * epoch_length(), 1};
        ask_for_spares(now);
    } else {
        // If that was a fluke, it should not last.
        path.growth.due = now + epochs_to_first_cut * epoch_length();
        if (path.used == 1)
            path.cut = late_cut(now);
    }
    trial_.reset();
}

} // namespace weft
