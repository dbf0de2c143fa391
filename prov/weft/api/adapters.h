// The RDMA adapters that an endpoint would use, and how fi_getinfo shows one.
#pragma once

#include <rdma/fabric.h>

#include "link/verbs/adapter.h"

namespace weft {

// Those that the settings allow. Throws if there is none, and no other link is allowed.
std::vector<verbs::Adapter> adapters_for(Settings settings);

// For an fi_info, which then owns it.
fid_nic* describe_nic(const verbs::Adapter& adapter);

} // namespace weft
