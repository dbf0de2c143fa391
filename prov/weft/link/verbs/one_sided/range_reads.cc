#include "link/verbs/one_sided/range_reads.h"

namespace weft::verbs {
namespace {

// One is read while the next is registered, and a send's completion waits for no more than these.
constexpr std::size_t most_bytes = 2 * longest_range;

} // namespace

ReadStart RangeReads::start(RangeRead& read)
{
    using State = RemoteKeys::Windows::State;
    const std::size_t size = read.into.remaining();
    std::size_t bytes = size;
    for (const UnderWay& other : under_way_)
        bytes += other.rdma_op.size();
    const RemoteKeys::Windows windows = keys_.windows_for(read.from);
    // A read that the adapter has to hold back would also hold up the packets behind it.
    if (under_way_.size() == most_reads_in_flight || bytes > most_bytes ||
        windows.state == State::awaited)
        return ReadStart::no_room;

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
    return outcome == RdmaOp::Start::started   ? ReadStart::started
           : outcome == RdmaOp::Start::no_room ? ReadStart::no_room
                                               : ReadStart::declined;
}

RangeRead* RangeReads::take_finished()
{
    const auto finished = std::ranges::find_if(
        under_way_, [](const UnderWay& one) { return one.rdma_op.has_finished(); });
    if (finished == under_way_.end())
        return nullptr;
    RangeRead* read = finished->read;
    under_way_.erase(finished);
    return read;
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
}

} // namespace weft::verbs
