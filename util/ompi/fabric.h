// The libfabric objects behind a rank's one endpoint.
#pragma once

#include <rdma/fi_endpoint.h>
#include <rdma/fi_ext_weft.h>

#include <memory>

namespace weft::ompi {

struct CloseHandle {
    void operator()(auto* handle) const { fi_close(&handle->fid); }
};

template <class Fid>
using Handle = std::unique_ptr<Fid, CloseHandle>;

// For what a call into libfabric has returned. It fails if that is negative.
void check_fabric(long result, const char* action);

struct Fabric {
    explicit Fabric(bool wants_device_memory);

    Handle<fid_fabric> fabric;
    Handle<fid_domain> domain;
    Handle<fid_av> addresses;
    Handle<fid_eq> events;
    Handle<fid_cq> completions;
    Handle<fid_ep> ep;
    const fi_weft_ops* weft = nullptr;
    std::size_t inject_size = 0;
    bool has_device_memory = false;
};

} // namespace weft::ompi
