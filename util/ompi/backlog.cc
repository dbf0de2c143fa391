#include "backlog.h"

#include <rdma/fi_errno.h>

#include "threads.h"

namespace weft::ompi {

ssize_t Backlog::post(Deferrable& operation, Destination destination)
{
    const auto lock = lock_if_threaded(mutex_);
    operation.next_ = nullptr;
    if (const auto found = queues_.find(destination); found != queues_.end()) {
        Queue& queue = found->second;
        queue.last = queue.last->next_ = &operation;
        return 0;
    }
    const ssize_t result = operation.post();
    if (result != -FI_EAGAIN)
        return result;
    queues_.emplace(destination, Queue{&operation, &operation});
    has_any_.store(true, std::memory_order_relaxed);
    return 0;
}

Deferrable* Backlog::drain(Queue& queue, ssize_t& error)
{
    while (Deferrable* operation = queue.first) {
        // Once it is posted, another thread may finish it.
        Deferrable* next = operation->next_;
        error = operation->post();
        if (error == -FI_EAGAIN)
            break;
        queue.first = next;
        if (error != 0)
            return operation;
    }
    return nullptr;
}

void Backlog::retry()
{
    Deferrable* failed = nullptr;
    ssize_t error = 0;
    {
        const auto lock = lock_if_threaded(mutex_);
        for (auto each = queues_.begin(); each != queues_.end() && !failed;) {
            failed = drain(each->second, error);
            each = each->second.first ? std::next(each) : queues_.erase(each);
        }
        // Pairs with is_empty(): a send that bypasses the backlog comes after all of these.
        has_any_.store(!queues_.empty(), std::memory_order_release);
    }
    if (failed)
        failed->operation().refuse(error);
}

} // namespace weft::ompi
