// The life of a worker process: it plays the turns that it is told to, and sleeps in between.
//
// A worker's loops have no timeout, which keeps them tight. The process that forked it keeps the
// time, and ends it.
#pragma once

#include "channel.h"

namespace weft::bench {

// Serves the conductor until it says Quit. A failure is sent to the conductor, then thrown.
void work(const Channel& conductor, Role role, unsigned cpu, const PlayerFactory& make_player);

} // namespace weft::bench
