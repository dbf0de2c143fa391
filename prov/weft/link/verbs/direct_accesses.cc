#include "link/verbs/direct_accesses.h"

namespace weft::verbs {

void DirectAccesses::on_grant(const Grant& grant)
{
    if (grants_.size() == most_grants)
        throw Error(EPROTO, "it granted more than ", most_grants, " regions");
    grants_[grant.key] = grant;
}

bool DirectAccesses::reaches(const DirectAccess& access) const
{
    const auto found = grants_.find(access.range.key);
    if (found == grants_.end())
        return false;
    const Grant& grant = found->second;
    const Range& range = access.range;
    const std::uint64_t offset = range.address - grant.base;
    return (access.is_read ? grant.may_read : grant.may_write) && range.size > 0 &&
           range.address >= grant.base && offset <= grant.size &&
           range.size <= grant.size - offset &&
           (range.size <= Haul::largest_copy || access.local.pieces.size() == 1);
}

bool DirectAccesses::try_start(const DirectAccess& access)
{
    const std::size_t size = access.range.size;
    const std::size_t strands = braid_.stripes_for(size);
    const Grant& grant = grants_.at(access.range.key);
    std::optional<Remote> sentinel = grant.sentinel;
    if (!under_way_.empty()) {
        UnderWay& last = under_way_.back();
        // Strands keep no order among themselves. On one, a write can pass a read.
        if (strands > 1 || last.haul.is_striped() || (last.haul.is_read() && !access.is_read))
            return false;
        if (last.sentinel_value == grant.sentinel_value)
            sentinel.reset();
        else if (!last.haul.reads_sentinel() && !last.haul.try_read_sentinel(last.sentinel))
            return false;
    }

    std::list<UnderWay> fresh;
    fresh.push_back({{braid_, access.is_read ? IBV_WR_RDMA_READ : IBV_WR_RDMA_WRITE,
                      grant.memory + (access.range.address - grant.base), sentinel},
                     access.local,
                     grant.sentinel,
                     grant.sentinel_value});
    Haul& haul = fresh.front().haul;
    Cursor local{access.local};
    const Haul::Start outcome = size <= Haul::largest_copy
                                    ? haul.start_through_buffers(size, local)
                                    : haul.start_in_place(local.next(size), registrar_, strands);
    if (outcome != Haul::Start::started)
        return false;
    under_way_.splice(under_way_.end(), fresh);
    return true;
}

bool DirectAccesses::try_finish_one()
{
    if (under_way_.empty())
        return false;
    const auto read_sentinel = [&](UnderWay& access) {
        if (!access.haul.try_read_sentinel(access.sentinel))
            braid_.call_for_attention();
        return false;
    };
    const auto witness =
        std::find_if(under_way_.begin(), under_way_.end(),
                     [](const UnderWay& access) { return access.haul.reads_sentinel(); });
    if (witness == under_way_.end())
        return read_sentinel(under_way_.back());
    if (!witness->haul.has_finished())
        return false;

    const UnderWay& oldest = under_way_.front();
    const auto [lowest, highest] = witness->haul.sentinel_values();
    if (lowest < oldest.sentinel_value ||
        highest > oldest.sentinel_value + UnmapWatch::Sentinel::unsure) {
        // Those behind it have overtaken it, so all are repeated.
        braid_.halt();
        return false;
    }
    if (highest != oldest.sentinel_value)
        return read_sentinel(*witness);
    Cursor result{oldest.local};
    oldest.haul.for_each_buffered([&](Bytes bytes) { result.write(bytes); });
    under_way_.pop_front();
    return true;
}

} // namespace weft::verbs
