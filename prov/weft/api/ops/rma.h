// The RMA and atomic calls.
#pragma once

#include <rdma/fi_atomic.h>

#include <cstdint>

namespace weft {

class Endpoint;
class Wrapping;
struct RmaRequest;

// For a request that has been checked. Returns 0 or a negative FI_E* value.
ssize_t submit_rma(Endpoint& endpoint, fi_addr_t peer, const RmaRequest& request,
                   Wrapping& wrapping);

// Points `endpoint.rma` and `endpoint.atomic` at their tables.
void install_rma_ops(fid_ep& endpoint, bool has_device_memory);

// For a handle that takes no transfers: only the atomicvalid calls work.
void install_atomic_queries(fid_ep& endpoint);

int query_atomic(fid_domain* domain, fi_datatype datatype, fi_op op, fi_atomic_attr* attributes,
                 std::uint64_t flags);

} // namespace weft
