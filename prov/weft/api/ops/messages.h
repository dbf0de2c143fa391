// The msg and tagged calls.
#pragma once

#include <rdma/fi_endpoint.h>

#include "engine/operations.h"

namespace weft {

class Endpoint;

// Both fill the tables that `endpoint.msg` and `endpoint.tagged` point to.
void refuse_transfers(fid_ep& endpoint); // until fi_enable
void offer_transfers(Endpoint& endpoint);

// Both need the lock, and return 0 or a negative FI_E* value.
int send_in_full(Endpoint& endpoint, fi_addr_t to, const SendRequest& request);
int receive_in_full(const Endpoint& endpoint, fi_addr_t from, ReceiveRequest& request);

} // namespace weft
