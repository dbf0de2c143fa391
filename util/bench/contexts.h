// Threads that each send to themselves, on their own contexts of one scalable endpoint.
#pragma once

#include "endpoint.h"

#include <deque>

namespace weft::bench {

class Contexts {
public:
    Contexts(Info info, const Setup& setup);

    // The caller is the first thread. A second one is pinned to `second_cpu`.
    Timing run_turn(const Turn& turn, unsigned second_cpu);

private:
    std::deque<Endpoint> contexts_;
};

} // namespace weft::bench
