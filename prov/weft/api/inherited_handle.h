// What becomes of libfabric's handles in a forked child. Other threads may have been anywhere in
// the objects behind them, so those are never touched again: every call fails, and closing does
// nothing.
#pragma once

#include <rdma/fi_collective.h>
#include <rdma/fi_endpoint.h>
#include <rdma/fi_ext_weft.h>

namespace weft {

// One that has no calls but fi_close.
struct BareHandle {
    struct fid fid;
};

void invalidate(BareHandle& handle);
void invalidate(fid_fabric& fabric);
void invalidate(fid_domain& domain);
void invalidate(fid_ep& endpoint);
void invalidate(fid_pep& endpoint);
void invalidate(fid_stx& context);
void invalidate(fid_av& vector);
void invalidate(fid_cq& queue);
void invalidate(fid_eq& queue);
void invalidate(fid_cntr& counter);
void invalidate(fid_mr& region);
void invalidate(fid_av_set& set);
void invalidate(fid_mc& group);
void invalidate(fid_weft_layout& layout);

bool is_inherited(const struct fid& fid);

} // namespace weft
