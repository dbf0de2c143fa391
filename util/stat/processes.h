// What /proc tells of processes.
#pragma once

#include "sample.h"

namespace weft::stat {

std::vector<pid_t> all_processes();
// All but its rank and its host, which are in its counters pages.
Process describe_process(pid_t pid);

} // namespace weft::stat
