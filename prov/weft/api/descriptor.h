// What fi_mr_desc points to.
#pragma once

#include "base/non_movable.h"
#include "engine/rma/regions.h"

namespace weft {

struct Descriptor : NonMovable {
    explicit Descriptor(const Region& of) : region(of) {}

    // Open MPI's MPI_Mrecv passes a descriptor in place of a list of them, so this is such a list.
    const void* as_list = this;
    const Region& region;
};

} // namespace weft
