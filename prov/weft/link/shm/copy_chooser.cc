#include "link/shm/copy_chooser.h"

namespace weft::shm {
namespace {

// In payloads.
constexpr unsigned before_first_trial = 8;
// In lengths of a trial. Both double with each trial that changes nothing, but only so often.
constexpr unsigned after_a_shift = 3;
constexpr unsigned shortest_interval = 6;
constexpr unsigned most_doublings = 4;
// Trials may cost about one part in so many.
constexpr unsigned trial_budget = 100;
// Of a longer payload, a trial takes only this much.
constexpr std::size_t longest_trial = 8_MiB;

CopyWay other_than(CopyWay way)
{
    return way == CopyWay::ring ? CopyWay::kernel : CopyWay::ring;
}

// In payloads. At first a way finds the caches as the other has left them, and the ring does until
// its pool has gone round.
std::size_t trial_length(CopyWay tried, std::size_t size)
{
    if (tried == CopyWay::kernel || size > longest_trial)
        return std::max<std::size_t>(5, 1_MiB / size);
    return std::max<std::size_t>(12, 3_MiB / size);
}

std::uint64_t cost_through_ring(std::size_t size, const CopyChooser::Conditions& conditions)
{
    const auto [less, more] =
        std::minmax<std::uint64_t>({conditions.ring_writing, conditions.ring_reading});
    if (conditions.are_cores_busy)
        return (more + less) * 7 / 6; // Each core also waits for the other now and then.
    // The reader has nothing to do until the first piece is written.
    return more + less * 16_KiB / size;
}

} // namespace

std::size_t CopyChooser::class_of(std::size_t size)
{
    return size <= longest_eager ? 0 : size <= longest_trial ? 1 : 2;
}

CopyWay CopyChooser::way_for(std::size_t size) const
{
    const SizeClass& state = classes_[class_of(size)];
    return state.trials_left > 0 && size <= longest_trial ? other_than(state.way) : state.way;
}

// Between trials, for so many more payloads.
void CopyChooser::review(SizeClass& state, std::size_t size, std::uint32_t payloads,
                         const Conditions& conditions)
{
    if (conditions.imposed) {
        state.way = *conditions.imposed;
        return;
    }
    state.since_trial += payloads;
    const std::uint64_t ring = cost_through_ring(size, conditions);
    const std::uint64_t kernel = state.kernel.value();
    if (ring == 0 || kernel == 0) {
        if (state.since_trial >= before_first_trial)
            start_trial(state, size, ring);
        return;
    }

    const auto costs = [&] {
        return state.way == CopyWay::kernel ? std::pair{kernel, ring} : std::pair{ring, kernel};
    };
    // A trial, or a buffer that has just been written, makes the way in use look bad for a while.
    const std::uint64_t before_trial = std::exchange(state.cost_before_trial, 0);
    const std::uint64_t fair_cost =
        before_trial ? std::min(before_trial, costs().first) : costs().first;
    const bool has_news =
        std::exchange(state.was_busy, conditions.are_cores_busy) != conditions.are_cores_busy ||
        before_trial != 0;
    state.doubts = 15 * fair_cost > 16 * costs().second ? state.doubts + payloads : 0;
    if (state.doubts > (has_news ? 0 : trial_length(state.way, size))) {
        state.way = other_than(state.way);
        state.doubts = state.cost_at_trial = state.doublings = 0;
    }

    const auto [used, other] = costs();
    if (state.cost_at_trial == 0)
        state.cost_at_trial = static_cast<std::uint32_t>(std::min(used, fair_cost));
    // Then the work has changed or the cores have moved, and the other cost is out of date.
    const std::uint64_t before = state.cost_at_trial;
    const bool has_shifted = 3 * used > 4 * before || 4 * used < 3 * before;
    const std::uint64_t loss = other - std::min(other, used);
    const std::uint64_t lengths =
        has_shifted ? after_a_shift << state.doublings
                    : std::max<std::uint64_t>(loss * trial_budget / used,
                                              shortest_interval << state.doublings);
    if (state.since_trial >= lengths * trial_length(other_than(state.way), size))
        start_trial(state, size, used);
}

void CopyChooser::start_trial(SizeClass& state, std::size_t size, std::uint64_t cost_in_use)
{
    state.cost_before_trial = static_cast<std::uint32_t>(cost_in_use);
    state.trials_left = static_cast<std::uint8_t>(trial_length(other_than(state.way), size));
    state.since_trial = state.cost_at_trial = 0;
    state.doublings = std::min<std::uint8_t>(state.doublings + 1, most_doublings);
    state.has_tried_kernel = false;
}

std::size_t CopyChooser::choose(std::size_t size, const Conditions& conditions)
{
    if (size < shortest)
        return 0;
    latest_class_ = class_of(size);
    SizeClass& state = classes_[latest_class_];
    if (state.trials_left == 0)
        review(state, size, static_cast<std::uint32_t>(1 + (size - 1) / longest_trial), conditions);
    std::size_t tried = 0;
    if (state.trials_left > 0) {
        --state.trials_left;
        tried = std::min(size, longest_trial);
    }
    return state.way == CopyWay::kernel ? size - tried : tried;
}

void CopyChooser::on_kernel_copy(Instant start, Instant end, std::size_t size)
{
    if (size < shortest)
        return;
    end += std::chrono::microseconds{1}; // for the RTS and the FIN, which it cannot overlap
    SizeClass& state = classes_[latest_class_];
    if (state.way == CopyWay::kernel)
        return state.kernel.add_sample(start, end, size);
    // The best copy of a trial is closest to what it would cost in use.
    CopyCost tried;
    tried.add_sample(start, end, size);
    if (!std::exchange(state.has_tried_kernel, true) || tried.value() < state.kernel.value())
        state.kernel = tried;
}

bool CopyChooser::wants_loans(std::uint32_t eager_messages, const Conditions& conditions)
{
    SizeClass& state = classes_[class_of(longest_eager)];
    if (state.trials_left == 0 && eager_messages > 0)
        review(state, longest_eager, eager_messages, conditions);
    // A trial of the ring is counted in loans too.
    return state.way == CopyWay::kernel || state.trials_left > 0;
}

} // namespace weft::shm
