// What an endpoint waits for, as weft_stat shows it.
#pragma once

#include "worker/poll_set.h"

namespace weft {

// It lists only the oldest, so that long queues do not make it hold the lock for longer.
void list_waiting(PollSet::Member& endpoint, page::Queues& queues);

} // namespace weft
