// All the transfer calls, as an endpoint is given them.
#pragma once

#include "api/ep/endpoint.h"
#include "api/ops/collective_calls.h"
#include "api/ops/messages.h"
#include "api/ops/rma.h"

namespace weft {

inline void install_initial_ops(Endpoint& endpoint)
{
    disable_message_ops(endpoint);
    install_rma_ops(endpoint, endpoint.has_device_memory());
    install_collective_ops(endpoint);
}

inline constexpr Endpoint::TransferOps transfer_ops{install_initial_ops, install_message_ops};

} // namespace weft
