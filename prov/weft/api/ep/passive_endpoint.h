// Passive endpoints, which listen for the connection requests of FI_EP_MSG.
#pragma once

#include "api/ep/connection_request.h"

namespace weft {

int open_passive_endpoint(fid_fabric* fabric, fi_info* info, fid_pep** endpoint, void* context);

// For an active endpoint that takes over the address of a passive one, which cannot listen
// afterwards. Null unless the handle is a passive endpoint that is open.
const Identity* take_passive_address(fid_t handle);

} // namespace weft
