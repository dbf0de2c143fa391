// Rings the doorbells of peers that owe an answer and stay silent, so that their progress threads
// do what their applications are too busy for. A peer that polls answers first, and pays nothing.
#pragma once

#include "engine/ready_list.h"

#include "base/os/clock.h"

namespace weft {

class Reminders {
public:
    explicit Reminders(ReadyList& ready_list) : awaited_(ready_list.awaited()) {}

    bool has_awaited() const { return !awaited_.empty(); }
    // Returns when the next is due.
    Instant send_due();

private:
    List<Peer, Awaited>& awaited_;
    Instant next_review_;
    Instant next_due_ = never;
};

} // namespace weft
