// All the transfer calls, as an endpoint is given them.
#pragma once

#include "api/ep/endpoint.h"
#include "api/ops/collective_calls.h"
#include "api/ops/messages.h"
#include "api/ops/rma.h"

namespace weft {

inline constexpr Endpoint::TransferOps transfer_ops{.on_open =
                                                        [](Endpoint& endpoint) {
                                                            disable_message_ops(endpoint);
                                                            install_rma_ops(endpoint);
                                                            offer_collectives(endpoint);
                                                        },
                                                    .on_enable = install_message_ops};

} // namespace weft
