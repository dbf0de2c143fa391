// An FI_EP_MSG endpoint: an ordinary one with a single peer, which it connects to or accepts.
#pragma once

#include "api/ep/ordinary_endpoint.h"

namespace weft {

fid_ep* open_connected_endpoint(Domain& domain, const fi_info& info, void* context);

} // namespace weft
