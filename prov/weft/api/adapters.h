// The RDMA adapters that an endpoint would use, and how fi_getinfo shows one.
#pragma once

#include <rdma/fabric.h>

#include "link/verbs/adapter.h"

namespace weft {

// The adapters that the settings allow. If there is none, takes verbs out of the settings, and
// throws if that leaves no link.
std::vector<verbs::Adapter> adapters_for(Settings& settings);

// For an fi_info, which then owns it.
fid_nic* describe_nic(const verbs::Adapter& adapter);

} // namespace weft
