// Checks the arguments of a collective, and turns them into coll::Args.
#pragma once

#include "coll/group.h"

#include <rdma/fi_ext_weft.h>

namespace weft {

// A buffer in several pieces, in place of the one that the arguments name.
struct IovBuffer {
    std::unique_ptr<GenericDatatype> generic;
    std::size_t size = 0;
};

// Fills in blank `args`, or throws. `pieces` is null, or has the source and the result.
void parse_collective(coll::Args& args, const fi_weft_collective& given, const coll::Group& group,
                      IovBuffer* pieces = nullptr);

} // namespace weft
