#include "link/shm/copy_chooser.h"

#include <algorithm>

namespace weft::shm {
namespace {

// The first of a run finds the caches as the other way has left them.
constexpr unsigned trial_length = 4;
constexpr std::size_t longest_trial = 4_MiB;
constexpr unsigned before_first_trial = 8;
constexpr unsigned fewest_between_trials = 32;
constexpr unsigned most_between_trials = 2048;
// Trials may cost about one part in so many.
constexpr unsigned trial_budget = 50;

std::uint64_t cost_through_ring(RingCosts ring, std::size_t size, bool are_cores_busy)
{
    const auto [less, more] =
        std::minmax<std::uint64_t>({ring.writing.value(), ring.reading.value()});
    // The reader has nothing to do until the first piece is written.
    return more + (are_cores_busy ? less : less * 16_KiB / size);
}

} // namespace

// A copy that is interrupted takes longer, and none takes too little time. So it rises slowly.
void CopyCost::add_sample(Duration took, std::size_t size)
{
    const auto sample = static_cast<std::uint32_t>(std::clamp<std::uint64_t>(
        std::chrono::nanoseconds{took}.count() * 1_KiB / size, 1, UINT32_MAX / 8));
    if (value_ == 0)
        value_ = sample;
    else if (sample < value_)
        value_ = (value_ + 3 * sample) / 4;
    else
        value_ = (3 * value_ + std::min(sample, 2 * value_) + 3) / 4;
}

// Between trials: takes the cheaper way, and starts a trial of the other when that is due.
void CopyChooser::review(SizeClass& state, std::size_t size, RingCosts ring, bool are_cores_busy)
{
    const std::uint64_t twice = cost_through_ring(ring, size, are_cores_busy);
    const std::uint64_t once = state.single.value();
    unsigned interval = before_first_trial;
    if (once != 0 && twice != 0) {
        // The margin keeps it from changing sides on noise.
        state.is_single = 16 * once < (state.is_single ? 16 : 15) * twice;
        const auto [used, other] = state.is_single ? std::pair{once, twice} : std::pair{twice, once};
        if (state.cost_at_trial == 0)
            state.cost_at_trial = static_cast<std::uint32_t>(used);
        // Then the work has changed or the cores have moved, and the other cost is out of date.
        const bool has_shifted =
            2 * used > 3 * std::uint64_t{state.cost_at_trial} || 3 * used < 2 * std::uint64_t{state.cost_at_trial};
        const std::uint64_t loss = has_shifted ? 0 : other - std::min(other, used);
        interval = std::clamp<std::uint64_t>(loss * trial_length * trial_budget / used,
                                             fewest_between_trials, most_between_trials);
    }
    if (state.since_trial < interval)
        return;
    state.trials_left = trial_length;
    state.since_trial = 0;
    state.cost_at_trial = 0;
}

std::size_t CopyChooser::choose(std::size_t size, RingCosts ring, bool are_cores_busy)
{
    if (size < shortest)
        return 0;
    SizeClass& state = classes_[size <= longest_eager ? 0 : size <= longest_trial ? 1 : 2];
    latest_ = &state;
    if (state.trials_left == 0)
        review(state, size, ring, are_cores_busy);
    if (state.trials_left == 0) {
        state.since_trial += std::min<std::size_t>(1 + size / longest_trial, most_between_trials);
        return state.is_single ? size : 0;
    }
    --state.trials_left;
    const std::size_t tried = std::min(size, longest_trial);
    return state.is_single ? size - tried : tried;
}

void CopyChooser::on_single_copy(Duration took, std::size_t size)
{
    if (size >= shortest)
        latest_->single.add_sample(took, size);
}

bool CopyChooser::wants_loans(std::uint32_t eager_messages, RingCosts ring, bool are_cores_busy)
{
    SizeClass& state = classes_[0];
    if (state.trials_left == 0) {
        state.since_trial = std::min<std::size_t>(std::size_t{state.since_trial} + eager_messages,
                                                  most_between_trials);
        review(state, longest_eager, ring, are_cores_busy);
    }
    return state.is_single || state.trials_left > 0;
}

} // namespace weft::shm
