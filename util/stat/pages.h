// Finds the counters pages of running processes, and reads them without disturbing those.
#pragma once

#include "sample.h"

namespace weft::stat {

// Of these processes, or of all that may be looked into. Throws if one that is named must not be.
Sample take_sample(const std::vector<pid_t>& pids, bool with_queues);

} // namespace weft::stat
