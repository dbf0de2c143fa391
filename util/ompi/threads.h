// Synchronization that only MPI_THREAD_MULTIPLE pays for.
#pragma once

#include <atomic>
#include <mutex>

#include "open_mpi.h"

namespace weft::ompi {

[[nodiscard]] inline std::unique_lock<std::mutex> lock_if_threaded(std::mutex& mutex)
{
    return opal_using_threads() ? std::unique_lock{mutex} : std::unique_lock<std::mutex>{};
}

class Count {
public:
    // Returns the new value.
    long add(long amount)
    {
        if (opal_using_threads())
            return value_.fetch_add(amount, std::memory_order_acq_rel) + amount;
        return add_alone(amount);
    }
    long add_alone(long amount)
    {
        const long sum = value_.load(std::memory_order_relaxed) + amount;
        set(sum);
        return sum;
    }
    void set(long value) { value_.store(value, std::memory_order_relaxed); }
    long get() const { return value_.load(std::memory_order_acquire); }

private:
    std::atomic<long> value_ = 0;
};

} // namespace weft::ompi
