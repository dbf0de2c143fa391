// fi_fabric, and the calls that open a fabric's objects.
#pragma once

#include <rdma/fabric.h>

namespace weft {

int open_fabric(fi_fabric_attr* attributes, fid_fabric** fabric, void* context);

} // namespace weft
