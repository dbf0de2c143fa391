// An open domain with one address vector: what endpoints stand on.
#pragma once

#include "discovery.h"

#include <rdma/fi_domain.h>
#include <rdma/fi_endpoint.h>

namespace weft::bench {

struct Closer {
    void operator()(auto* object) const { fi_close(&object->fid); }
};
template <typename Object>
using Owned = std::unique_ptr<Object, Closer>;

[[noreturn]] void throw_error(ssize_t result, const char* action);
void check(int result, const char* action);

template <typename Object, typename Open>
Owned<Object> open(const char* action, Open open_into)
{
    Object* object = nullptr;
    check(open_into(&object), action);
    return Owned<Object>(object);
}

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
