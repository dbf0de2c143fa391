#include "link/verbs/range_reads.h"

namespace weft::verbs {
namespace {

// A read that the adapter has to hold back would also hold up the packets behind it.
constexpr std::size_t most_under_way = most_reads_in_flight;
// One is read while the next is registered, and a send's completion waits for no more than these.
constexpr std::size_t most_bytes = 2 * longest_range;

} // namespace

bool RangeReads::try_start(RangeRead& read)
{
    using State = RemoteKeys::Windows::State;
    const std::size_t size = read.into.remaining();
    std::size_t bytes = size;
    for (const UnderWay& other : under_way_)
        bytes += other.rdma_op.size();
    const RemoteKeys::Windows windows = keys_.windows_for(read.from);
    if (under_way_.size() == most_under_way || bytes > most_bytes ||
        windows.state == State::awaited)
        return false;

    Route route{read.from.address};
    const std::size_t wanted = size < smallest_striped ? 1 : most_rails;
    for (std::size_t i = 0; i < windows.count && route.stripes.count < wanted; ++i) {
        if (QueuePair* qp = qps_.find_open(windows.qps[i]))
            route.add(*qp, windows.keys[i]);
    }
    const Bytes memory = Cursor{read.into}.next(size);
    RdmaOp::Start outcome = RdmaOp::Start::not_registered;
    if (route.stripes.count > 0 && memory.size() == size) {
        std::list<UnderWay> fresh;
        fresh.push_back({&read, {RdmaOp::Kind::read, route, size}});
        QueuePair::Batch batch{route.stripes.first()};
        outcome = fresh.front().rdma_op.start_in_place(batch, MrCache::Use::borrowed,
                                                       {memory, read.has_descriptor}, mr_cache_,
                                                       qps_.counters());
        if (outcome == RdmaOp::Start::started)
            under_way_.splice(under_way_.end(), fresh);
    }
    if (outcome == RdmaOp::Start::not_registered)
        decline(read);
    return outcome != RdmaOp::Start::no_room;
}

std::optional<RangeReads::Outcome> RangeReads::take_outcome()
{
    const auto finished = std::ranges::find_if(
        under_way_, [](const UnderWay& one) { return one.rdma_op.has_finished(); });
    if (finished != under_way_.end()) {
        RangeRead& read = *finished->read;
        under_way_.erase(finished);
        return Outcome{read, true};
    }
    if (declined_.empty())
        return std::nullopt;
    RangeRead& read = *declined_.front();
    declined_.erase(declined_.begin());
    return Outcome{read, false};
}

bool RangeReads::has(PayloadKind kind) const
{
    return std::ranges::any_of(under_way_,
                               [&](const UnderWay& one) { return one.read->kind == kind; });
}

bool RangeReads::is_filling(const std::function<bool(const RangeRead&)>& matches) const
{
    return std::ranges::any_of(under_way_, [&](const UnderWay& one) {
        return matches(*one.read) && !one.rdma_op.has_finished();
    });
}

void RangeReads::forget(const RangeRead& read)
{
    under_way_.remove_if([&](const UnderWay& one) { return one.read == &read; });
    std::erase(declined_, &read);
}

void RangeReads::forget_all()
{
    under_way_.clear();
    declined_.clear();
}

} // namespace weft::verbs
