// The life of a worker process: it runs the turns that it is told to, and sleeps in between.
//
// A worker's loops have no timeout, which keeps them tight. The process that forked it keeps the
// time, and ends it.
#pragma once

#include "channel.h"

#include <optional>

namespace weft::bench {

// Serves the controller until it says Quit. A failure is sent to the controller, then thrown.
// With no `cpu`, whoever started the process has pinned it.
void work(const Channel& controller, Role role, std::optional<unsigned> cpu,
          const BackendFactory& make_backend);

} // namespace weft::bench
