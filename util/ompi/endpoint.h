// The rank's endpoint, which the pml opens and all three components use.
#pragma once

#include <array>
#include <span>

#include "backlog.h"
#include "fabric.h"
#include "open_mpi.h"
#include "peers.h"

namespace weft::ompi {

class Endpoint : public Fabric {
public:
    using Fabric::Fabric;

    // The operation is finished later, or at once if weft refuses it.
    void start(Deferrable& deferrable, Destination destination)
    {
        if (const ssize_t error = backlog_.post(deferrable, destination)) [[unlikely]]
            deferrable.operation().refuse(error);
    }

    // Whether a send may go straight to weft.
    bool has_no_backlog() const { return backlog_.is_empty(); }

    // Returns the number of operations that it has finished.
    int progress() noexcept;

    void progress_until(auto is_done)
    {
        while (!is_done()) {
            if (needs_all_progress())
                opal_progress();
            else
                progress();
        }
    }

    // One poll of a sole thread's. False if some operation has failed.
    template <std::size_t most>
    [[gnu::always_inline]] bool try_poll()
    {
        std::array<Completion, most> entries;
        const ssize_t count = fi_cq_read(completions.get(), entries.data(), entries.size());
        if (count > 0)
            finish_all({entries.data(), static_cast<std::size_t>(count)});
        else if (count != -FI_EAGAIN) [[unlikely]]
            return false;
        else if (needs_all_progress() || !backlog_.is_empty()) [[unlikely]]
            return progress_without_failure();
        return true;
    }

    // For a sole thread too. It has the least to do between a completion and the return.
    [[gnu::always_inline]] void await(Awaited& operation)
    {
        do {
            Completion& entry = operation.completion;
            const ssize_t count = fi_cq_read(completions.get(), &entry, 1);
            if (count == 1 && entry.op_context == operation.context())
                return;
            if (count != -FI_EAGAIN || needs_all_progress() || !backlog_.is_empty()) [[unlikely]]
                progress_beside(count == 1 ? &entry : nullptr);
        } while (!operation.is_finished.load(std::memory_order_relaxed));
    }

    Peers peers{*this};

private:
    static void finish_all(std::span<const Completion> entries)
    {
        for (const Completion& entry : entries)
            static_cast<Operation*>(entry.op_context)->finish(entry, 0);
    }

    // Most polls are spared the round through Open MPI's other components.
    bool needs_all_progress()
    {
        const unsigned polls = polls_.load(std::memory_order_relaxed);
        polls_.store(polls + 1, std::memory_order_relaxed);
        return polls % 64 == 0 || opal_progress_yield_when_idle;
    }

    void progress_beside(const Completion* other);
    bool progress_without_failure();
    int finish_failed();

    Backlog backlog_;
    std::atomic<unsigned> polls_ = 0;
    std::atomic<unsigned> failures_ = 0;
};

// Null unless Open MPI has chosen pml weft. A process that exits without MPI_Finalize must not
// close it, so nothing owns it but the pml.
inline Endpoint* endpoint = nullptr;

} // namespace weft::ompi
