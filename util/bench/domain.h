// An open domain with one address vector: what endpoints stand on.
#pragma once

#include "discovery.h"

#include <rdma/fi_domain.h>
#include <rdma/fi_endpoint.h>

namespace weft::bench {

inline constexpr int context_bits = 1;
static_assert(max_threads <= 1 << context_bits);

struct Domain {
    // `peers` tells the address vector how many to expect. With 0, it is left to the provider.
    Domain(Info description, Capability capability, std::size_t peers = 0);

    // Each of these must outlive those below it.
    Info info;
    Owned<fid_fabric> fabric;
    Owned<fid_domain> domain;
    Owned<fid_av> av;
    Owned<fid_ep> scalable; // Only for Capability::contexts.
};

} // namespace weft::bench
