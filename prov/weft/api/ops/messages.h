// The msg and tagged calls.
#pragma once

#include <rdma/fi_endpoint.h>

#include "engine/operations.h"

namespace weft {

class Endpoint;
class Wrapping;

// Both fill the tables that `endpoint.msg` and `endpoint.tagged` point to.
void disable_message_ops(fid_ep& endpoint); // until fi_enable
void install_message_ops(Endpoint& endpoint);

// For a request that has been checked. Both return 0 or a negative FI_E* value.
ssize_t submit_send(Endpoint& endpoint, fi_addr_t to, const SendRequest& request,
                    Wrapping& wrapping);
ssize_t submit_receive(Endpoint& endpoint, fi_addr_t from, ReceiveRequest& request,
                       Wrapping& wrapping);

} // namespace weft
