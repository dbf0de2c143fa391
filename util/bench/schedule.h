// Turns the options into test cases: the sets of measurements that take turns with each other.
#pragma once

#include "options.h"

namespace weft::bench {

// One contestant, in one variant of the turn: a queue depth, or a number of peers or of threads.
struct Entry {
    std::size_t contestant;
    Turn turn;
    // The entry of the same test case that it is compared with.
    std::optional<std::size_t> baseline;
};

// One workload, at one size.
struct TestCase {
    const Workload* workload;
    std::vector<Entry> entries; // Never empty.

    // The test case that this one is given as a share of. The two are run in the same rounds.
    std::optional<std::size_t> whole = {};
};

std::vector<TestCase> schedule(const Options& options);

// Such as "weft", "weft behind 10000 posted" or "weft on 2 threads".
std::string entry_name(const Contestant& contestant, const Turn& turn);

// Such as "8 B", or for an insertion "300000".
std::string size_name(const Turn& turn);

} // namespace weft::bench
