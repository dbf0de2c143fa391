// The rank's endpoint, which the pml opens and all three components use.
#pragma once

#include "backlog.h"
#include "fabric.h"
#include "open_mpi.h"
#include "peers.h"

namespace weft::ompi {

class Endpoint : public Fabric {
public:
    // The operation is finished later, or at once if weft refuses it.
    void start(Operation& operation, Destination destination)
    {
        if (const ssize_t error = backlog_.post(operation, destination)) [[unlikely]]
            operation.finish({.error = static_cast<int>(-error)});
    }

    // Whether a send may go straight to weft.
    bool has_no_backlog() const { return backlog_.is_empty(); }

    // Returns the number of operations that it has finished.
    int progress() noexcept;

    // Spares most polls the round through Open MPI's other components.
    void progress_until(auto is_done)
    {
        while (!is_done()) {
            const unsigned polls = polls_.load(std::memory_order_relaxed);
            polls_.store(polls + 1, std::memory_order_relaxed);
            if (polls % 16 == 0 || opal_progress_yield_when_idle)
                opal_progress();
            else
                progress();
        }
    }

    Peers peers{*this};

private:
    int finish_failed();

    Backlog backlog_;
    std::atomic<unsigned> polls_ = 0;
};

// Null unless Open MPI has chosen pml weft. A process that exits without MPI_Finalize must not
// close it, so nothing owns it but the pml.
inline Endpoint* endpoint = nullptr;

} // namespace weft::ompi
