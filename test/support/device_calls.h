// Stands between a case and the transfer calls of one endpoint, and gives weft the device's copy of
// each buffer that has a Mirror, with a descriptor. Injects take only the host's memory.
#pragma once

#include "mirror.h"
#include "objects.h"

#include <rdma/fi_atomic.h>
#include <rdma/fi_rma.h>
#include <rdma/fi_tagged.h>

#include <map>
#include <mutex>

namespace weft::test {

// The regions of the mirrors that one endpoint has been given.
class DeviceRegions {
public:
    explicit DeviceRegions(const Domain& domain) : domain_{domain} {}

    // Leaves both as they are unless the buffer has a mirror.
    void translate(void*& address, void*& descriptor);

private:
    const Domain& domain_;
    std::mutex mutex_;
    std::map<std::uint64_t, Owned<fid_mr>> regions_; // by the serial of their allocation
};

class DeviceCalls {
public:
    // For an endpoint that is enabled, and that is closed before this goes.
    DeviceCalls(fid_ep& ep, const Domain& domain);

    // The endpoint points at the first of each.
    template <class Ops>
    struct Table {
        Ops replaced;
        const Ops* original;
        DeviceRegions* regions;
    };

private:
    DeviceRegions regions_;
    Table<fi_ops_msg> msg_;
    Table<fi_ops_tagged> tagged_;
    Table<fi_ops_rma> rma_;
    Table<fi_ops_atomic> atomic_;
};

} // namespace weft::test
