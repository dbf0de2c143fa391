#pragma once

#include <rdma/fi_endpoint.h>

namespace weft {

// Gives the endpoint a collective table whose every call returns -FI_ENOSYS.
void refuse_unoffered_ops(fid_ep& endpoint);

} // namespace weft
