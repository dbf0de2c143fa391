#pragma once

#include <rdma/fi_cm.h>

#include "api/entry.h"

namespace weft {

// Gives the endpoint a collective table whose every call returns -FI_ENOSYS.
void refuse_unoffered_ops(fid_ep& endpoint);

// An fi_ops_ep or an fi_ops_cm whose every call does that, but for those that `fill` sets.
template <class Ops>
constexpr Ops ops_with(auto fill)
{
    Ops ops = ops_of<Ops>(not_offered);
    fill(ops);
    return ops;
}

} // namespace weft
