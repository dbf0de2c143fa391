// The msg and tagged calls.
#pragma once

#include <rdma/fi_endpoint.h>

namespace weft {

class Endpoint;

// Both fill the tables that `endpoint.msg` and `endpoint.tagged` point to.
void refuse_transfers(fid_ep& endpoint); // until fi_enable
void offer_transfers(Endpoint& endpoint);

} // namespace weft
