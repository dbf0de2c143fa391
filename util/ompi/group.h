// A communicator as a group of weft's, and the collectives that run on it.
#pragma once

#include <rdma/fi_collective.h>

#include <atomic>

#include "buffer.h"
#include "request.h"

namespace weft::ompi {

class Group {
public:
    // Starts to join. Every member must do that, but it does not wait for them.
    explicit Group(MPI_Comm comm);

    // 0 once all have joined, -FI_EAGAIN until then, or why they never will.
    int state()
    {
        if (state_.load(std::memory_order_acquire) == -FI_EAGAIN) [[unlikely]]
            read_join_events();
        return state_.load(std::memory_order_acquire);
    }

    fi_addr_t address() const { return fi_mc_addr(membership_.get()); }

private:
    static void read_join_events();

    std::atomic<int> state_ = -FI_EAGAIN;
    Handle<fid_mc> membership_;
};

// What one member passes.
struct CollectiveCall {
    fi_collective_op kind;
    const Data* source = nullptr; // null if the operation is in place, or has none here
    const Data* result = nullptr;
    std::size_t count = 0;
    fi_datatype datatype = FI_UINT8;
    fi_op op = FI_NOOP;
    int root = MPI_PROC_NULL;
};

class Collective final : public Request {
public:
    Collective() : Request(OMPI_REQUEST_COLL) {}

    static Held<Collective> start(const CollectiveCall& call, Group& group, MPI_Comm comm);

    ssize_t post() override;
    void finish(const Completion& completion) override;

    Collective* next_free = nullptr;

private:
    void recycle() override;

    Group* group_ = nullptr;
    fi_weft_collective arguments_{};
    Buffer source_;
    Buffer result_;
    bool is_result_written_ = false;
};

} // namespace weft::ompi
