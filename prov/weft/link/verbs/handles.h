// Owners of rdma-core's objects, and its ways of failing as Errors.
#pragma once

#include <rdma/rdma_cma.h>

#include <memory>

#include "base/error.h"
#include "base/os/no_cancel.h"
#include "mem/extent.h"

namespace weft::verbs {

template <auto destroy>
struct Destroyer {
    void operator()(auto* object) const
    {
        const NoCancel no_cancel;
        destroy(object);
    }
};

template <class T, auto destroy>
using Handle = std::unique_ptr<T, Destroyer<destroy>>;

using MrHandle = Handle<ibv_mr, ibv_dereg_mr>;
using CmChannel = Handle<rdma_event_channel, rdma_destroy_event_channel>;

// Registered memory.
class Mr {
public:
    Mr() = default;
    Mr(MrHandle handle, Extent extent, std::uint64_t address)
        : handle_(std::move(handle)), shift_(address - extent.start)
    {}

    explicit operator bool() const { return handle_ != nullptr; }
    ibv_mr* get() const { return handle_.get(); }

    // As the adapter knows a byte within it.
    std::uint64_t address_of(const void* byte) const
    {
        return reinterpret_cast<std::uintptr_t>(byte) + shift_;
    }
    ibv_sge piece(Bytes memory) const
    {
        return {address_of(memory.data()), static_cast<std::uint32_t>(memory.size()),
                handle_->lkey};
    }

private:
    MrHandle handle_;
    std::uint64_t shift_ = 0;
};

void destroy_cm_id(rdma_cm_id* id);
using CmId = Handle<rdma_cm_id, destroy_cm_id>;

// Says so if the cause may be the limit on pinned memory.
std::string describe_failure(int error, std::string_view attempt);

[[noreturn]] inline void throw_failure(int error, std::string_view attempt)
{
    throw Error(error, describe_failure(error, attempt));
}

// For calls that return null and set errno...
template <class T>
T* made(T* object, std::string_view attempt)
{
    if (!object)
        throw_failure(errno, attempt);
    return object;
}

// ...and for those that return it.
inline void done(int error, std::string_view attempt)
{
    if (error != 0)
        throw_failure(error > 0 ? error : errno, attempt);
}

CmChannel make_cm_channel();
CmId make_cm_id(rdma_event_channel& channel, void* context);
void set_nonblocking(int fd);

} // namespace weft::verbs
