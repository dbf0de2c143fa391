// Operations that weft has had no room for. MPI's non-blocking calls may not wait for that, and
// those to one destination must stay in order.
#pragma once

#include <mutex>
#include <unordered_map>

#include "operation.h"

namespace weft::ompi {

// A peer's address, or something else that orders its operations.
using Destination = std::uint64_t;

class Backlog {
public:
    bool is_empty() const { return !has_any_.load(std::memory_order_acquire); }

    // Posts the operation or keeps it. Returns 0, or the error with which it must be finished.
    ssize_t post(Operation& operation, Destination destination);

    // Posts those for which there is room by now.
    void retry();

private:
    struct Queue {
        Operation* first;
        Operation* last;
    };

    // Stops at the first operation that fails, and returns it.
    Operation* drain(Queue& queue, ssize_t& error);

    std::atomic<bool> has_any_ = false;
    std::mutex mutex_;
    std::unordered_map<Destination, Queue> queues_;
};

} // namespace weft::ompi
