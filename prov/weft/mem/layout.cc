#include "mem/layout.h"

#include "base/error.h"

#include <rdma/fi_errno.h>

#include <algorithm>
#include <cstdlib>

namespace weft {
namespace {

// Leaves room to add and subtract any two offsets.
constexpr std::size_t longest_span = std::size_t{1} << 61;

std::size_t magnitude(std::ptrdiff_t stride)
{
    return stride < 0 ? -static_cast<std::size_t>(stride) : stride;
}

// Two runs overlap if the differences of their indexes, not all 0, lead less than a run away. The
// longest stride is tried first, with only those differences that the others can make up for. That
// leaves no choice at all unless dimensions interleave.
class OverlapSearch {
public:
    OverlapSearch(std::size_t run, std::span<const Dimension> dimensions)
        : count_(dimensions.size())
    {
        std::transform(dimensions.begin(), dimensions.end(), steps_.begin(), [](Dimension one) {
            return Step{static_cast<std::ptrdiff_t>(one.count - 1), std::abs(one.stride), 0};
        });
        std::stable_sort(steps_.begin(), steps_.begin() + count_,
                         [](const Step& a, const Step& b) { return a.stride > b.stride; });
        auto reach = static_cast<std::ptrdiff_t>(run - 1);
        for (std::size_t i = count_; i-- > 0; reach += steps_[i].most * steps_[i].stride)
            steps_[i].reach_of_rest = reach;
    }

    bool finds(std::size_t depth, std::ptrdiff_t distance, bool has_moved)
    {
        if (depth == count_)
            return has_moved;
        const auto [most, stride, reach] = steps_[depth];
        if (stride == 0)
            return true;

        // By symmetry, the first difference that is not 0 can be taken as positive.
        const std::ptrdiff_t first = has_moved ? std::max(-most, (-reach - distance) / stride) : 0;
        const std::ptrdiff_t last = std::min(most, (reach - distance) / stride);
        for (std::ptrdiff_t difference = first; difference <= last; ++difference) {
            const std::ptrdiff_t next = distance + difference * stride;
            if (--steps_left_ <= 0 ||
                (std::abs(next) <= reach && finds(depth + 1, next, has_moved || difference != 0)))
                return true;
        }
        return false;
    }

private:
    struct Step {
        std::ptrdiff_t most;
        std::ptrdiff_t stride;
        std::ptrdiff_t reach_of_rest;
    };

    std::size_t count_;
    std::array<Step, Layout::most_dimensions> steps_{};
    long steps_left_ = 1 << 20;
};

} // namespace

Layout::Layout(std::size_t element_size, std::span<const Dimension> dimensions)
    : run_(element_size), size_(element_size), span_(element_size)
{
    if (dimensions.size() > most_dimensions)
        throw Error(FI_EINVAL, "a layout has at most ", most_dimensions, " dimensions");
    if (element_size == 0 ||
        std::ranges::any_of(dimensions, [](Dimension one) { return one.count == 0; })) {
        run_ = size_ = span_ = 0;
        return;
    }

    bool overflows = false;
    for (const auto& [count, stride] : dimensions) {
        std::size_t reach = 0;
        overflows |= __builtin_mul_overflow(size_, count, &size_);
        overflows |= __builtin_mul_overflow(count - 1, magnitude(stride), &reach);
        overflows |= __builtin_add_overflow(span_, reach, &span_);
        before_ += stride < 0 ? reach : 0;
    }
    if (overflows || size_ > longest_span || span_ > longest_span)
        throw Error(FI_EOVERFLOW, "a layout cannot hold or span more than 2^61 bytes");
    simplify(dimensions);
}

void Layout::simplify(std::span<const Dimension> dimensions)
{
    for (const Dimension inner : dimensions) {
        if (inner.count == 1)
            continue;
        Dimension* outer = dimension_count_ > 0 ? &dimensions_[dimension_count_ - 1] : nullptr;
        if (outer && outer->stride == static_cast<std::ptrdiff_t>(inner.count) * inner.stride)
            *outer = {outer->count * inner.count, inner.stride};
        else
            dimensions_[dimension_count_++] = inner;
    }
    if (dimension_count_ > 0 &&
        dimensions_[dimension_count_ - 1].stride == static_cast<std::ptrdiff_t>(run_))
        run_ *= dimensions_[--dimension_count_].count;
}

bool Layout::may_overlap() const
{
    return size_ > span_ || OverlapSearch{run_, dimensions()}.finds(0, 0, false);
}

} // namespace weft
