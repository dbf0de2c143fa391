#pragma once

#include <cstdlib>

#include "sim/random.h"
#include "support/check.h"

namespace weft::sim {

// A failure prints its seed, and WEFT_TEST_SEED runs that one alone.
inline void for_each_seed(std::uint64_t count, const std::function<void(Random&)>& run)
{
    const char* chosen = std::getenv("WEFT_TEST_SEED");
    const std::uint64_t first = chosen ? std::strtoull(chosen, nullptr, 10) : 0;
    count = test::full_run() ? 20 * count : count;
    count = test::sanitized() ? count / 8 : count;
    for (std::uint64_t seed = first; seed < first + (chosen ? 1 : count); ++seed) {
        const test::Note note{"WEFT_TEST_SEED", seed};
        Random random{seed};
        run(random);
    }
}

} // namespace weft::sim
