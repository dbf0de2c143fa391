// Says so if weft has carried nothing of a job.
//
// weft_run becomes the launcher, so that signals, the terminal and the exit status need no relay.
// The watcher is a process beside it. The plugin reports its first peer there, and the watcher
// ends. No report proves nothing, since ranks on other hosts cannot send one. So the watcher speaks
// only if it has seen every rank on this host, and they have all ended.
#pragma once

#include "launch.h"

namespace weft::run {

// Adds the variable by which ranks find it. If it cannot start, the job runs without it.
void start_watcher(Launch& launch);

} // namespace weft::run
