// The calls of fi_collective(3), and the extension's one call that they are all forms of.
#pragma once

#include <rdma/fi_collective.h>
#include <rdma/fi_ext_weft.h>

#include <cstdint>

namespace weft {

void install_collective_ops(fid_ep& endpoint);
ssize_t start_collective(fid_ep* handle, const fi_weft_collective* call, std::uint64_t flags);
int query_collective(fid_domain* domain, fi_collective_op kind, fi_collective_attr* attributes,
                     std::uint64_t flags);

} // namespace weft
