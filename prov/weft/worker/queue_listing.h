// What waits for a match, as weft_stat shows it.
#pragma once

#include "engine/msg/receiver.h"

namespace weft {

// It lists only the oldest, so that it holds the lock for microseconds however long the queues are.
void list_waiting(const Receiver& receiver, page::Queues& queues);

} // namespace weft
