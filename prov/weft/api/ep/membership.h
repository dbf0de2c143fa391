// fi_join_collective, and the handle that it opens.
#pragma once

#include "api/ep/endpoint.h"

namespace weft {

// `endpoint` is enabled, and the next three arguments are its own.
int join_group(Endpoint& endpoint, const Identity& identity, AddressVector& addresses,
               EventQueue& events, const fi_collective_addr& address, fid_mc** handle,
               void* context);

} // namespace weft
