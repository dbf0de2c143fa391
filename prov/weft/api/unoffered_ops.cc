#include "api/unoffered_ops.h"

#include <rdma/fi_collective.h>

#include "api/entry.h"

namespace weft {

void refuse_unoffered_ops(fid_ep& endpoint)
{
    constexpr auto no = not_offered;
    static constinit fi_ops_collective collective{
        sizeof collective, no, no, no, no, no, no, no, no, no, no, no};
    endpoint.collective = &collective;
}

} // namespace weft
