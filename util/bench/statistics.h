// Order statistics, which a few disturbed samples cannot move.
#pragma once

#include <algorithm>
#include <cmath>
#include <vector>

namespace weft::bench {

// Interpolates between the two nearest ranks. There must be at least one value.
inline double quantile(std::vector<double> values, double fraction)
{
    const double rank = fraction * static_cast<double>(values.size() - 1);
    const auto below = values.begin() + static_cast<std::ptrdiff_t>(rank);
    std::nth_element(values.begin(), below, values.end());
    if (below + 1 == values.end())
        return *below;
    return std::lerp(*below, *std::min_element(below + 1, values.end()), rank - std::floor(rank));
}

inline double median(std::vector<double> values)
{
    return quantile(std::move(values), 0.5);
}

} // namespace weft::bench
