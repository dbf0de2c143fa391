// libfabric's memory region object. Making one pins nothing, and local use needs none.
#pragma once

#include <rdma/fi_domain.h>

namespace weft {

extern fi_ops_mr registration_ops;
int map_raw_key(const struct fi_mr_map_raw& raw);

} // namespace weft
