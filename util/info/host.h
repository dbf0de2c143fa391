// What this host means for a job, apart from the plugin.
#pragma once

#include "report.h"

namespace weft::info {

// Also where these interfaces and adapters lie.
Section describe_locality(const Section& interfaces, const Section& adapters);
Section describe_limits(bool uses_rdma);
// Runs each launcher on PATH, to ask for its version.
Section describe_mpis();

} // namespace weft::info
