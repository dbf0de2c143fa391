// The msg and tagged calls.
#pragma once

#include <rdma/fi_endpoint.h>

#include "base/progress_lock.h"

namespace weft {

// Both fill the tables that `endpoint.msg` and `endpoint.tagged` point to.
void refuse_transfers(fid_ep& endpoint); // until fi_enable
void offer_transfers(fid_ep& endpoint, Callers callers, std::uint64_t caps);

} // namespace weft
