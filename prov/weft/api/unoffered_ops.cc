#include "api/unoffered_ops.h"

#include <rdma/fi_collective.h>

#include "api/entry.h"

namespace weft {

void refuse_unoffered_ops(fid_ep& endpoint)
{
    static constinit auto collective = ops_of<fi_ops_collective>(not_offered);
    endpoint.collective = &collective;
}

} // namespace weft
