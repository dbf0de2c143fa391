#include "link/verbs/direct_accesses.h"

namespace weft::verbs {
namespace {

constexpr std::size_t most_waiting = 2 * QueuePair::deepest;

bool permits(DirectAccesses::Allowed allowed, const DirectAccess& access)
{
    using enum DirectAccesses::Allowed;
    return allowed == all || (allowed == reads && access.is_read);
}

} // namespace

// ---- Grants

void DirectAccesses::on_grant(const Grant& grant)
{
    if (grants_.size() == most_grants)
        throw Error(EPROTO, "it granted more than ", most_grants, " regions");
    grants_[grant.key] = {grant};
}

void DirectAccesses::on_revocation(std::uint64_t key)
{
    grants_.erase(key);
    ++revocations_;
    confirms_at_ = finished_ + under_way_.size();
}

std::optional<std::uint64_t> DirectAccesses::take_confirmation()
{
    if (!confirms_at_ || finished_ < *confirms_at_)
        return std::nullopt;
    confirms_at_.reset();
    return revocations_;
}

bool DirectAccesses::reaches(const DirectAccess& access) const
{
    const auto found = grants_.find(access.range.key);
    if (found == grants_.end())
        return false;
    const Grant& grant = found->second.grant;
    const Range& range = access.range;
    const std::uint64_t offset = range.address - grant.base;
    return (access.is_read ? grant.may_read : grant.may_write) && range.size > 0 &&
           range.address >= grant.base && offset <= grant.size &&
           range.size <= grant.size - offset &&
           (range.size <= RdmaOp::largest_copy || access.local.pieces.size() == 1);
}

// ---- Starting

bool DirectAccesses::try_start(const DirectAccess& access, Allowed allowed)
{
    if (std::exchange(declines_next_, false) || has_read_stale_ ||
        waiting_.size() == most_waiting || !permits(allowed, access))
        return false;
    const Accepted accepted{access, Clock::now()};
    const Start outcome = waiting_.empty() ? start(accepted) : Start::awaits_probe;
    if (outcome == Start::awaits_probe)
        waiting_.push_back(accepted);
    return outcome != Start::refused;
}

bool DirectAccesses::advance(Allowed allowed)
{
    if (probe_ && probe_->rdma_op.has_finished()) {
        examine(*probe_);
        probe_.reset();
    }
    while (!has_read_stale_) {
        if (waiting_.empty())
            return true;
        const DirectAccess& access = waiting_.front().access;
        const bool is_allowed = reaches(access) && permits(allowed, access);
        const Start outcome = is_allowed ? start(waiting_.front()) : Start::refused;
        if (outcome == Start::started) {
            waiting_.pop_front();
        } else if (outcome == Start::awaits_probe || !under_way_.empty()) {
            return true;
        } else {
            declines_next_ = is_allowed;
            break;
        }
    }
    // These are reads, which must not fill their buffers any more.
    if (!std::ranges::all_of(under_way_,
                             [](const UnderWay& read) { return read.rdma_op.has_finished(); }))
        return true;
    drop_all();
    return false;
}

DirectAccesses::Start DirectAccesses::start(const Accepted& accepted)
{
    const auto& [grant, good_until] = grants_.at(accepted.access.range.key);
    if (!accepted.access.is_read && accepted.at >= good_until)
        return probe_ || try_probe(grant) ? Start::awaits_probe : Start::refused;
    return try_post(grant, accepted.access) ? Start::started : Start::refused;
}

DirectAccesses::UnderWay DirectAccesses::prepare(const Grant& grant, const DirectAccess& access,
                                                 bool reads_sentinel) const
{
    return {{qps_, access.is_read ? IBV_WR_RDMA_READ : IBV_WR_RDMA_WRITE,
             grant.memory + (access.range.address - grant.base), grant.sentinel, reads_sentinel},
            access.local,
            grant.key,
            grant.sentinel_value};
}

bool DirectAccesses::try_probe(const Grant& grant)
{
    const DirectAccess empty_read{{}, {grant.base, 0, grant.key}, true};
    auto probe = std::make_unique<UnderWay>(prepare(grant, empty_read, true));
    if (probe->rdma_op.start_through_buffers(0) != RdmaOp::Start::started)
        return false;
    probe_ = std::move(probe);
    return true;
}

bool DirectAccesses::try_post(const Grant& grant, const DirectAccess& access)
{
    const std::size_t size = access.range.size;
    const std::size_t stripes = qps_.stripes_for(size);
    bool reads_sentinel = true;
    if (!under_way_.empty()) {
        UnderWay& last = under_way_.back();
        // Queue pairs keep no order among themselves. On one, a write can pass a read.
        if (stripes > 1 || last.rdma_op.is_striped() || (last.rdma_op.is_read() && !access.is_read))
            return false;
        if (last.sentinel_value == grant.sentinel_value)
            reads_sentinel = false;
        else if (!last.rdma_op.reads_sentinel() && !last.rdma_op.try_read_sentinel())
            return false;
    }

    std::list<UnderWay> fresh;
    fresh.push_back(prepare(grant, access, reads_sentinel));
    RdmaOp& rdma_op = fresh.front().rdma_op;
    Cursor local{access.local};
    const RdmaOp::Start outcome =
        size <= RdmaOp::largest_copy ? rdma_op.start_through_buffers(size, local)
                                     : rdma_op.start_in_place(local.next(size), mr_cache_, stripes);
    if (outcome != RdmaOp::Start::started)
        return false;
    under_way_.splice(under_way_.end(), fresh);
    return true;
}

// ---- Finishing

void DirectAccesses::read_sentinel(UnderWay& access)
{
    if (!access.rdma_op.try_read_sentinel())
        qps_.schedule();
}

// What it finds also decides about later accesses, unless the key has been granted anew.
DirectAccesses::Finding DirectAccesses::examine(const UnderWay& witness)
{
    const auto [lowest, highest] = witness.rdma_op.sentinel_values();
    const std::uint64_t value = witness.sentinel_value;
    const auto granted = grants_.find(witness.key);
    const bool is_current =
        granted != grants_.end() && granted->second.grant.sentinel_value == value;
    if (lowest < value || highest > value + MemoryMonitor::Sentinel::unsure) {
        if (is_current)
            grants_.erase(granted);
        return Finding::invalidated;
    }
    if (highest != value)
        return Finding::unsure;
    if (is_current) {
        Instant& good_until = granted->second.good_until;
        good_until = std::max(good_until, witness.rdma_op.sentinel_asked_at() +
                                              MemoryMonitor::Sentinel::notice);
    }
    return Finding::intact;
}

bool DirectAccesses::try_finish_one()
{
    if (under_way_.empty() || has_read_stale_)
        return false;
    const auto witness = std::ranges::find_if(
        under_way_, [](const UnderWay& access) { return access.rdma_op.reads_sentinel(); });
    if (witness == under_way_.end()) {
        read_sentinel(under_way_.back());
        return false;
    }
    if (!witness->rdma_op.has_finished())
        return false;

    const UnderWay& oldest = under_way_.front();
    const Finding finding = examine(*witness);
    if (oldest.rdma_op.is_read() && finding != Finding::intact) {
        if (finding == Finding::unsure)
            read_sentinel(*witness);
        has_read_stale_ = finding == Finding::invalidated;
        return false;
    }
    Cursor result{oldest.local};
    oldest.rdma_op.for_each_buffered([&](Bytes bytes) { result.write(bytes); });
    under_way_.pop_front();
    ++finished_;
    return true;
}

bool DirectAccesses::is_moving() const
{
    return std::ranges::any_of(under_way_,
                               [](const UnderWay& access) { return !access.rdma_op.has_moved(); });
}

bool DirectAccesses::is_writing() const
{
    return std::ranges::any_of(under_way_, [](const UnderWay& access) {
        return !access.rdma_op.is_read() && !access.rdma_op.has_moved();
    });
}

void DirectAccesses::request_acknowledgement()
{
    if (!under_way_.empty() && !under_way_.back().rdma_op.reads_sentinel())
        read_sentinel(under_way_.back());
}

// A target that refuses a write carries out nothing that follows it.
Unreported DirectAccesses::drop_all()
{
    Unreported unreported;
    for (const UnderWay& access : under_way_) {
        const RdmaOp& rdma_op = access.rdma_op;
        if (rdma_op.is_read())
            break;
        if (rdma_op.has_moved()) {
            ++unreported.done;
        } else if (rdma_op.was_refused()) {
            unreported.is_cut_short = !rdma_op.is_one_packet();
            unreported.in_doubt += unreported.is_cut_short ? 1 : 0;
            break;
        } else {
            ++unreported.in_doubt;
        }
    }
    finished_ += under_way_.size();
    under_way_.clear();
    waiting_.clear();
    has_read_stale_ = false;
    return unreported;
}

} // namespace weft::verbs
