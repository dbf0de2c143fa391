#include "link/verbs/one_sided/rdma_op.h"

namespace weft::verbs {
namespace {

constexpr std::size_t stripe_alignment = 4_KiB;

std::size_t pieces_in(std::size_t size, std::size_t piece)
{
    return (size + piece - 1) / piece;
}

} // namespace

// What follows goes through the first stripe's adapter, and a bus orders the writes of only one.
bool RdmaOp::needs_flush(const QueuePair& qp) const
{
    return kind_ == Kind::write && (qp.reorders_writes() || &qp != &route_.stripes.first());
}

bool RdmaOp::has_room(std::size_t requests) const
{
    return std::ranges::all_of(route_.stripes.all(), [&](QueuePair* qp) {
        return qp->has_room_for(requests + (needs_flush(*qp) ? 1 : 0));
    });
}

void RdmaOp::end_stripe(QueuePair::Batch& batch, std::size_t stripe)
{
    data_ends_[stripe] = batch.qp().last_request();
    if (needs_flush(batch.qp()))
        batch.flush();
    ends_[stripe] = batch.qp().last_request();
}

[[gnu::noinline]] RdmaOp::Start RdmaOp::start_in_place(QueuePair::Batch& batch, MrCache::Use use,
                                                       UserBuffer buffer, MrCache& mr_cache,
                                                       LinkCounters& counters)
{
    const std::span qps = route_.stripes.all();
    const std::size_t stripe = pieces_in(size_, qps.size() * stripe_alignment) * stripe_alignment;
    std::size_t longest = stripe;
    for (const QueuePair* qp : qps)
        longest = std::min(longest, qp->rail().largest_transfer());
    if (!has_room(pieces_in(stripe, longest)))
        return Start::no_room;
    const bool is_read = kind_ == Kind::read;
    registration_ = mr_cache.acquire(use, buffer, rails_of(route_.stripes), counters);
    if (!registration_)
        return Start::not_registered;

    for (std::size_t i = 0, at = 0; i < qps.size(); ++i) {
        QueuePair::Batch own{*qps[i]};
        QueuePair::Batch& carrier = i == 0 ? batch : own;
        for (const std::size_t end = std::min(size_, at + stripe); at < end;) {
            const Bytes piece = buffer.bytes.subspan(at, std::min(longest, end - at));
            carrier.move(is_read ? IBV_WR_RDMA_READ : IBV_WR_RDMA_WRITE,
                         registration_->on(qps[i]->rail()).piece(piece), route_.address + at,
                         route_.keys[i]);
            at += piece.size();
        }
        end_stripe(carrier, i);
    }
    counters[Counter::rdma_bytes] += size_;
    return Start::started;
}

RdmaOp::Start RdmaOp::start_through_buffers(QueuePair::Batch& batch, Cursor source,
                                            LinkCounters& counters)
{
    QueuePair& qp = route_.stripes.first();
    const bool is_read = kind_ == Kind::read;
    const std::size_t count = pieces_in(size_, packet_payload);
    if (!has_room(count) || !(is_read ? qp.reserve_sinks(count) : qp.may_copy(size_, count)))
        return Start::no_room;

    for (std::size_t at = 0; at < size_; at += packet_payload) {
        const std::size_t piece = std::min(packet_payload, size_ - at);
        if (is_read) {
            const BufferPtr& sink = sinks_[at / packet_payload] = qp.take_sink();
            batch.move(IBV_WR_RDMA_READ, sink->first(piece), route_.address + at, route_.keys[0]);
            counters[Counter::copied_bytes] += piece;
        } else {
            batch.write_copy(source, piece, route_.address + at, route_.keys[0]);
        }
    }
    end_stripe(batch, 0);
    return Start::started;
}

RdmaOp::Start RdmaOp::start_atomic(QueuePair::Batch& batch, const DirectAtomic& atomic)
{
    QueuePair& qp = route_.stripes.first();
    if (!has_room(1) || !qp.reserve_sinks(1))
        return Start::no_room;
    sinks_[0] = qp.take_sink();
    batch.update(atomic, sinks_[0]->first(size_), route_.address, route_.keys[0]);
    end_stripe(batch, 0);
    return Start::started;
}

bool RdmaOp::has_finished(const Ends& ends) const
{
    for (std::size_t i = 0; i < route_.stripes.count; ++i) {
        if (!route_.stripes.qps[i]->has_finished(ends[i]))
            return false;
    }
    return true;
}

bool RdmaOp::was_refused() const
{
    for (std::size_t i = 0; i < route_.stripes.count; ++i) {
        if (route_.stripes.qps[i]->was_refused_by(data_ends_[i]))
            return true;
    }
    return false;
}

void RdmaOp::copy_result(Cursor to) const
{
    for (std::size_t at = 0; at < size_ && sinks_[0]; at += packet_payload)
        to.write({sinks_[at / packet_payload]->data, std::min(packet_payload, size_ - at)});
}

} // namespace weft::verbs
