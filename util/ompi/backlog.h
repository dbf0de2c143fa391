// Operations that weft has had no room for. MPI's non-blocking calls may not wait for that, and
// those to one destination must stay in order.
#pragma once

#include <mutex>
#include <unordered_map>

#include "operation.h"

namespace weft::ompi {

// A peer's address, or something else that orders its operations.
using Destination = std::uint64_t;

// An operation that weft may have no room for.
class Deferrable {
public:
    // Returns what libfabric does. After -FI_EAGAIN it is called again.
    virtual ssize_t post() = 0;
    virtual Operation& operation() = 0;

protected:
    ~Deferrable() = default;

private:
    friend class Backlog;
    Deferrable* next_ = nullptr;
};

class Backlog {
public:
    bool is_empty() const { return !has_any_.load(std::memory_order_acquire); }

    // Posts the operation or keeps it. Returns 0, or the error with which it must be finished.
    ssize_t post(Deferrable& operation, Destination destination);

    // Posts those for which there is room by now.
    void retry();

private:
    struct Queue {
        Deferrable* first;
        Deferrable* last;
    };

    // Stops at the first operation that fails, and returns it.
    Deferrable* drain(Queue& queue, ssize_t& error);

    std::atomic<bool> has_any_ = false;
    std::mutex mutex_;
    std::unordered_map<Destination, Queue> queues_;
};

} // namespace weft::ompi
