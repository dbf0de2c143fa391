// Wakes the progress threads of peers that owe an answer and stay silent, to do what their
// applications are too busy for. A peer that polls answers first, and pays nothing.
#pragma once

#include "base/os/clock.h"
#include "engine/ready_list.h"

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
