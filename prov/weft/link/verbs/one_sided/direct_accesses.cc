#include "link/verbs/one_sided/direct_accesses.h"

namespace weft::verbs {
namespace {

using Kind = RdmaOp::Kind;

bool has_key_on(const Grant& grant, const QueuePair& qp)
{
    return grant.places >> qp.place() & 1;
}

} // namespace

std::uint64_t DirectAccesses::take_confirmation()
{
    confirms_at_.reset();
    return keys_.revocations();
}

// ---- Starting

bool DirectAccesses::reaches(const DirectAccess& access) const
{
    const Grant* grant = keys_.grant_for(access);
    const QueuePair& qp = qps_.sending();
    return grant && qps_.starter().peers_suspension() == keys_.resumed() && qp.rail().is_up() &&
           has_key_on(*grant, qp) && (access.is_read || !qp.rail().is_iwarp()) &&
           (!access.atomic || qp.rail().limits().atomic_cap != IBV_ATOMIC_NONE) &&
           (access.range.size <= RdmaOp::largest_copy || access.local.pieces.size() == 1);
}

// Queue pairs keep no order among themselves. On one, what changes memory can pass what fetches,
// except that atomics on the same word take turns.
bool DirectAccesses::may_follow_last(Kind kind, const Route& route) const
{
    if (under_way_.empty())
        return true;
    const RdmaOp& last = under_way_.back()->rdma_op;
    const Stripes& before = last.route().stripes;
    if (route.stripes.count > 1 || before.count > 1 || &route.stripes.first() != &before.first())
        return false;
    return kind == Kind::read || !last.can_be_passed() ||
           (kind == Kind::atomic && last.kind() == kind && route.address == last.route().address);
}

[[gnu::flatten]] std::size_t DirectAccesses::start(std::span<const DirectAccess> accesses)
{
    QueuePair::Batch batch{qps_.sending()};
    std::size_t count = 0;
    try {
        while (count < accesses.size() && try_start(batch, accesses[count]))
            ++count;
    } catch (
        const std::bad_alloc&) { // NOLINT(bugprone-empty-catch): the caller must have the count.
    }
    return count;
}

bool DirectAccesses::try_start(QueuePair::Batch& batch, const DirectAccess& access)
{
    const Grant& grant = *keys_.grant_for(access);
    const std::size_t size = access.range.size;
    Route route{grant.address + (access.range.address - grant.base)};
    const Stripes stripes = qps_.stripes_for(size);
    for (QueuePair* qp : stripes.all()) {
        if (has_key_on(grant, *qp))
            route.add(*qp, grant.keys[qp->place()]);
    }
    const Kind kind = access.atomic ? Kind::atomic : access.is_read ? Kind::read : Kind::write;
    if (!may_follow_last(kind, route))
        return false;

    const auto destroy = [this](UnderWay* record) { records_.destroy(*record); };
    std::unique_ptr<UnderWay, decltype(destroy)> fresh{&records_.make(kind, route, access),
                                                       destroy};
    RdmaOp& rdma_op = fresh->rdma_op;
    Cursor local{access.local};
    RdmaOp::Start outcome{};
    if (access.atomic) {
        outcome = rdma_op.start_atomic(batch, *access.atomic);
    } else if (size <= RdmaOp::largest_copy) {
        outcome = rdma_op.start_through_buffers(batch, local, qps_.counters());
    } else {
        const auto use = access.is_read ? MrCache::Use::sink : MrCache::Use::source;
        outcome = rdma_op.start_in_place(batch, use, {local.next(size), access.has_descriptor},
                                         mr_cache_, qps_.counters());
    }
    if (outcome != RdmaOp::Start::started)
        return false;
    under_way_.push_back(*fresh.release());
    return true;
}

// ---- Finishing

void DirectAccesses::drop(UnderWay& access)
{
    under_way_.remove(access);
    records_.destroy(access);
    ++finished_;
}

bool DirectAccesses::try_finish_one()
{
    UnderWay* oldest = under_way_.front();
    if (!oldest || !oldest->rdma_op.has_finished())
        return false;
    oldest->rdma_op.copy_result(Cursor{oldest->local});
    drop(*oldest);
    return true;
}

bool DirectAccesses::is_moving() const
{
    return !under_way_.empty() && !under_way_.back()->rdma_op.has_moved();
}

bool DirectAccesses::is_writing() const
{
    return under_way_.find_if([](const UnderWay& access) {
        return access.rdma_op.kind() != Kind::read && !access.rdma_op.has_moved();
    });
}

// A target that refuses a request carries out nothing that follows it.
Unreported DirectAccesses::drop_all()
{
    Unreported unreported;
    for (const UnderWay* access = under_way_.front();
         access && access->rdma_op.kind() != Kind::read; access = under_way_.after(*access)) {
        const RdmaOp& rdma_op = access->rdma_op;
        if (rdma_op.has_moved()) {
            rdma_op.copy_result(Cursor{access->local});
            ++unreported.done;
        } else if (rdma_op.was_refused()) {
            unreported.is_cut_short = !rdma_op.is_one_packet();
            unreported.in_doubt += unreported.is_cut_short ? 1 : 0;
            break;
        } else {
            ++unreported.in_doubt;
        }
    }
    under_way_.for_each([&](UnderWay& access) { drop(access); });
    return unreported;
}

} // namespace weft::verbs
