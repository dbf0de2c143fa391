// A communicator as a group of weft's, and the collectives that run on it.
#pragma once

#include <rdma/fi_collective.h>

#include <atomic>

#include "buffer.h"
#include "request.h"

namespace weft::ompi {

// A barrier, or a reduction of a predefined datatype.
struct CollectiveCall {
    const void* source() const { return from == MPI_IN_PLACE ? to : from; }

    fi_collective_op kind;
    const void* from = nullptr;
    void* to = nullptr;
    std::size_t count = 0;
    MPI_Datatype type = MPI_BYTE;
    int root = MPI_PROC_NULL;
    fi_datatype datatype = FI_VOID;
    fi_op op = FI_NOOP;
};

enum class Form { blocking, immediate };

class Group {
public:
    // Starts to join. Every member must do that, but it does not wait for them.
    Group(MPI_Comm comm, Form form);

    // 0 once all have joined, -FI_EAGAIN until then, or why they never will.
    int state()
    {
        if (state_.load(std::memory_order_acquire) == -FI_EAGAIN) [[unlikely]]
            read_join_events();
        return state_.load(std::memory_order_acquire);
    }

    fi_addr_t address() const { return fi_mc_addr(membership_.get()); }

    // The short path, for a sole thread's barrier or allreduce. False if it has not been posted.
    [[gnu::always_inline]] bool try_post(const CollectiveCall& call, Awaited& operation) const
    {
        if (state_.load(std::memory_order_relaxed) != 0 || !waits_alone() ||
            !endpoint->has_no_backlog())
            return false;
        fid_ep* ep = endpoint->ep.get();
        if (call.kind == FI_BARRIER)
            return fi_barrier(ep, address(), operation.context()) == 0;
        return call.kind == FI_ALLREDUCE && !has_accelerator &&
               fi_allreduce(ep, call.source(), call.count, nullptr, call.to, nullptr, address(),
                            call.datatype, call.op, 0, operation.context()) == 0;
    }

private:
    static void read_join_events();

    std::atomic<int> state_ = -FI_EAGAIN;
    Handle<fid_mc> membership_;
};

class Collective final : public Request, private Deferrable {
public:
    Collective() : Request(OMPI_REQUEST_COLL) {}

    static Held<Collective> start(const CollectiveCall& call, Group& group, MPI_Comm comm);

    ssize_t post() override;
    Operation& operation() override { return *this; }
    void finish(const Completion& completion, int error) override;

    Collective* next_free = nullptr;

private:
    void recycle() override;

    Group* group_ = nullptr;
    fi_weft_collective arguments_{};
    Buffer source_;
    Buffer result_;
    std::size_t result_size_ = 0; // In place, a scattered result is only the start of its buffer.
};

} // namespace weft::ompi
