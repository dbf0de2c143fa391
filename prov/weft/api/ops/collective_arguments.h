// Checks the arguments of a collective, and makes a group's call of them.
#pragma once

#include "coll/group.h"

#include <rdma/fi_ext_weft.h>

namespace weft {

// A buffer in several pieces, in place of the one that the arguments name.
struct GivenBuffer {
    std::unique_ptr<GenericDatatype> generic;
    std::size_t size = 0;
};

// Fills in a `call` that is new, or throws. `pieces` is null, or has the source and the result.
void describe_collective(coll::Call& call, const fi_weft_collective& arguments,
                         const coll::Group& group, GivenBuffer* pieces = nullptr);

} // namespace weft
