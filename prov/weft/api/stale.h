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

void make_stale(BareHandle& handle);
void make_stale(fid_fabric& fabric);
void make_stale(fid_domain& domain);
void make_stale(fid_ep& endpoint);
void make_stale(fid_pep& endpoint);
void make_stale(fid_stx& context);
void make_stale(fid_av& vector);
void make_stale(fid_cq& queue);
void make_stale(fid_eq& queue);
void make_stale(fid_cntr& counter);
void make_stale(fid_mr& region);
void make_stale(fid_av_set& set);
void make_stale(fid_mc& group);
void make_stale(fid_weft_layout& layout);

bool is_stale(const struct fid& fid);

} // namespace weft
