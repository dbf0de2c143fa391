#pragma once

#include <cstdlib>
#include <optional>

#include "sim/random.h"
#include "support/check.h"

namespace weft::sim {

inline std::optional<std::uint64_t> number_in(const char* variable)
{
    const char* text = std::getenv(variable);
    return text ? std::optional{std::strtoull(text, nullptr, 10)} : std::nullopt;
}

// A failure prints its seed, and WEFT_TEST_SEED runs that one alone. WEFT_TEST_SEEDS runs so many,
// from that one or from the soak's. Returns whether as many ran as the caller counts on to meet
// rare events.
inline bool for_each_seed(std::uint64_t count, const std::function<void(Random&)>& run)
{
    const std::uint64_t usual =
        (test::soaking() ? 20 * count : count) / (test::sanitized() ? 4 : 1);
    const std::optional<std::uint64_t> chosen = number_in("WEFT_TEST_SEED");
    const std::uint64_t first = chosen.value_or(test::soak_seed());
    count = number_in("WEFT_TEST_SEEDS").value_or(chosen ? 1 : usual);
    for (std::uint64_t seed = first; seed < first + count; ++seed) {
        const test::Note note{"WEFT_TEST_SEED", seed};
        Random random{seed};
        run(random);
    }
    return count >= usual;
}

} // namespace weft::sim
