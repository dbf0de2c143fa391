#include "api/inherited_handle.h"

#include <rdma/fi_atomic.h>
#include <rdma/fi_cm.h>
#include <rdma/fi_collective.h>
#include <rdma/fi_rma.h>
#include <rdma/fi_tagged.h>

#include <utility>

#include "api/entry.h"

namespace weft {
namespace {

// Fits any slot.
struct StaleCall {
    template <class Result, class... Arguments>
    using Slot = Result (*)(Arguments...);

    template <class Result, class... Arguments>
    constexpr operator Slot<Result, Arguments...>() const
    {
        return [](Arguments...) -> Result {
            if constexpr (std::is_pointer_v<Result>)
                return "this handle was inherited through fork";
            else
                return std::is_signed_v<Result> ? -FI_EOPBADSTATE : 0; // or a counter's value
        };
    }
};

template <class Ops>
void refuse_all(Ops*& table)
{
    static constinit Ops stale = ops_of<Ops>(StaleCall{});
    table = &stale;
}

constinit fi_ops stale_ops{.size = sizeof(fi_ops),
                           .close = ErrorStub<0>{},
                           .bind = StaleCall{},
                           .control = StaleCall{},
                           .ops_open = StaleCall{},
                           .tostr = nullptr,
                           .ops_set = StaleCall{}};

void replace(struct fid& fid, auto*&... tables)
{
    fid.ops = &stale_ops;
    (refuse_all(tables), ...);
}

} // namespace

void invalidate(BareHandle& handle)
{
    replace(handle.fid);
}

void invalidate(fid_fabric& fabric)
{
    replace(fabric.fid, fabric.ops);
}

void invalidate(fid_domain& domain)
{
    replace(domain.fid, domain.ops, domain.mr);
}

void invalidate(fid_ep& endpoint)
{
    replace(endpoint.fid, endpoint.ops, endpoint.cm, endpoint.msg, endpoint.rma, endpoint.tagged,
            endpoint.atomic, endpoint.collective);
}

void invalidate(fid_pep& endpoint)
{
    replace(endpoint.fid, endpoint.ops, endpoint.cm);
}

void invalidate(fid_stx& context)
{
    replace(context.fid, context.ops);
}

void invalidate(fid_av& vector)
{
    replace(vector.fid, vector.ops);
}

void invalidate(fid_cq& queue)
{
    replace(queue.fid, queue.ops);
}

void invalidate(fid_eq& queue)
{
    replace(queue.fid, queue.ops);
}

void invalidate(fid_cntr& counter)
{
    replace(counter.fid, counter.ops);
}

void invalidate(fid_mr& region)
{
    replace(region.fid);
}

void invalidate(fid_av_set& set)
{
    replace(set.fid, set.ops);
}

void invalidate(fid_mc& group)
{
    replace(group.fid);
}

void invalidate(fid_weft_layout& layout)
{
    replace(layout.fid);
}

bool is_inherited(const struct fid& fid)
{
    return fid.ops == &stale_ops;
}

} // namespace weft
