// The second host of a run, which lends the client a follower for each contestant.
#pragma once

#include "options.h"

namespace weft::bench {

// Returns when one client has finished its run.
void serve(const Options& options);

} // namespace weft::bench
