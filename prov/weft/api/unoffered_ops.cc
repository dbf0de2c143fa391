#include "api/unoffered_ops.h"

#include <rdma/fi_atomic.h>
#include <rdma/fi_collective.h>
#include <rdma/fi_rma.h>

#include "api/entry.h"

namespace weft {

void refuse_unoffered_ops(fid_ep& endpoint)
{
    constexpr auto no = not_offered;
    static constinit fi_ops_rma rma{sizeof rma, no, no, no, no, no, no, no, no, no};
    static constinit fi_ops_atomic atomic{
        sizeof atomic, no, no, no, no, no, no, no, no, no, no, no, no, no};
    static constinit fi_ops_collective collective{
        sizeof collective, no, no, no, no, no, no, no, no, no, no, no};
    endpoint.rma = &rma;
    endpoint.atomic = &atomic;
    endpoint.collective = &collective;
}

} // namespace weft
