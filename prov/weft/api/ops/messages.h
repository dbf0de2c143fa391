// The msg and tagged calls.
#pragma once

#include <rdma/fi_endpoint.h>

#include "engine/operations.h"

namespace weft {

class Endpoint;

// Both fill the tables that `endpoint.msg` and `endpoint.tagged` point to.
void disable_message_ops(fid_ep& endpoint); // until fi_enable
void install_message_ops(Endpoint& endpoint);

// Both need the lock, and return 0 or a negative FI_E* value.
int post_send(Endpoint& endpoint, fi_addr_t to, const SendRequest& request);
int post_receive(const Endpoint& endpoint, fi_addr_t from, ReceiveRequest& request);

} // namespace weft
