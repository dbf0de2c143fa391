// fi_domain, and the calls that open a domain's objects or control it.
#pragma once

#include <rdma/fabric.h>

namespace weft {

int open_domain(fid_fabric* fabric, fi_info* info, fid_domain** domain, void* context);

} // namespace weft
