// What becomes of libfabric's handles in a forked child. Other threads may have been anywhere in
// the objects behind them, so those are never touched again: every call fails, and closing does
// nothing.
#pragma once

#include <rdma/fi_atomic.h>
#include <rdma/fi_cm.h>
#include <rdma/fi_collective.h>
#include <rdma/fi_rma.h>
#include <rdma/fi_tagged.h>

#include "api/entry.h"

namespace weft {

inline constexpr ErrorStub<-FI_EOPBADSTATE> bad_state;

inline constinit fi_ops inherited_ops{.size = sizeof(fi_ops),
                                      .close = ErrorStub<0>{},
                                      .bind = bad_state,
                                      .control = bad_state,
                                      .ops_open = bad_state,
                                      .tostr = nullptr,
                                      .ops_set = bad_state};

template <class Ops>
inline constinit Ops inherited_table = ops_of<Ops>(bad_state);

// Replaces every ops table of the handle.
template <class Handle>
void invalidate(Handle& handle)
{
    const auto replace = []<class... Ops>(Ops*&... tables) {
        ((tables = &inherited_table<Ops>), ...);
    };
    handle.fid.ops = &inherited_ops;
    if constexpr (requires { handle.ops; })
        replace(handle.ops);
    if constexpr (std::is_same_v<Handle, fid_domain>)
        replace(handle.mr);
    if constexpr (std::is_same_v<Handle, fid_pep>)
        replace(handle.cm);
    if constexpr (std::is_same_v<Handle, fid_ep>)
        replace(handle.cm, handle.msg, handle.rma, handle.tagged, handle.atomic, handle.collective);
}

inline bool is_inherited(const struct fid& fid)
{
    return fid.ops == &inherited_ops;
}

} // namespace weft
