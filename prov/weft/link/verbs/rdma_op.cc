#include "link/verbs/rdma_op.h"

namespace weft::verbs {
namespace {

constexpr std::size_t stripe_alignment = 4_KiB;

std::size_t pieces_in(std::size_t size, std::size_t piece)
{
    return (size + piece - 1) / piece;
}

} // namespace

bool RdmaOp::has_room(std::size_t stripes, std::size_t requests, std::size_t buffers) const
{
    const std::size_t more = wants_sentinel_ ? 1 : 0;
    return std::ranges::all_of(qps_.all().first(stripes), [&](const auto& qp) {
        return qp->room() >= requests + more &&
               qp->reserve_buffers(buffers + more) == buffers + more;
    });
}

// A read cannot pass a write, even on the target's bus, so this also proves that all is in memory.
void RdmaOp::end_stripe(QueuePair::Batch& batch, std::size_t qp)
{
    QueuePair& carrier = *qps_.all()[qp];
    if (wants_sentinel_) {
        if (qp == 0)
            sentinel_asked_at_ = Clock::now();
        BufferPtr& buffer = sentinel_buffers_[qp];
        if (!buffer)
            buffer = carrier.rail().take_buffer();
        batch.move(IBV_WR_RDMA_READ, buffer->first(sizeof(std::uint64_t)), sentinel_.address,
                   sentinel_.keys[qp]);
    }
    ends_[qp] = carrier.last_request();
}

RdmaOp::Start RdmaOp::start_in_place(Bytes memory, MrCache& mr_cache, std::size_t stripes)
{
    const std::size_t stripe =
        pieces_in(memory.size(), stripes * stripe_alignment) * stripe_alignment;
    std::size_t longest = stripe;
    for (const auto& qp : qps_.all().first(stripes))
        longest = std::min(longest, qp->rail().largest_transfer());
    if (!has_room(stripes, pieces_in(stripe, longest), 0))
        return Start::no_room;
    registration_ =
        mr_cache.acquire(is_read() ? MrCache::Purpose::destination : MrCache::Purpose::source,
                         memory, qps_, stripes);
    if (!registration_)
        return Start::not_registered;

    size_ = memory.size();
    stripes_ = stripes;
    memory_ = Extent::of(memory);
    for (std::size_t i = 0, at = 0; i < stripes; ++i) {
        QueuePair& qp = *qps_.all()[i];
        QueuePair::Batch batch{qp};
        for (const std::size_t end = std::min(size_, at + stripe); at < end;) {
            const Bytes piece = memory.subspan(at, std::min(longest, end - at));
            batch.move(direction_, registration_->local(qp.rail(), piece), remote_.address + at,
                       remote_.keys[i]);
            at += piece.size();
        }
        data_ends_[i] = qp.last_request();
        end_stripe(batch, i);
    }
    qps_.counters()[Counter::rdma_bytes] += size_;
    return Start::started;
}

RdmaOp::Start RdmaOp::start_through_buffers(std::size_t size, Cursor source)
{
    const std::size_t count = pieces_in(size, packet_size);
    const bool is_inline = !is_read() && qps_.first().fits_inline(size);
    if (!has_room(1, count, is_inline ? 0 : count))
        return Start::no_room;

    size_ = size;
    stripes_ = 1;
    QueuePair::Batch batch{qps_.first()};
    for (std::size_t at = 0; at < size; at += packet_size) {
        const std::size_t piece = std::min(packet_size, size - at);
        if (is_read()) {
            const BufferPtr& buffer = buffers_[at / packet_size] =
                qps_.first().rail().take_buffer();
            batch.move(direction_, buffer->first(piece), remote_.address + at, remote_.keys[0]);
            qps_.counters()[Counter::copied_bytes] += piece;
        } else {
            batch.add_copy(direction_, source, piece).wr.rdma = {remote_.address + at,
                                                                 remote_.keys[0]};
        }
    }
    data_ends_[0] = qps_.first().last_request();
    end_stripe(batch, 0);
    return Start::started;
}

bool RdmaOp::has_finished(const Ends& ends) const
{
    for (std::size_t i = 0; i < stripes_; ++i) {
        if (!qps_.all()[i]->has_finished(ends[i]))
            return false;
    }
    return true;
}

bool RdmaOp::was_refused() const
{
    for (std::size_t i = 0; i < stripes_; ++i) {
        if (qps_.all()[i]->was_refused_by(data_ends_[i]))
            return true;
    }
    return false;
}

std::pair<std::uint64_t, std::uint64_t> RdmaOp::sentinel_values() const
{
    std::pair<std::uint64_t, std::uint64_t> values{UINT64_MAX, 0};
    for (const BufferPtr& buffer : std::span{sentinel_buffers_}.first(stripes_)) {
        const auto value = load<std::uint64_t>(buffer->data);
        values = {std::min(values.first, value), std::max(values.second, value)};
    }
    return values;
}

bool RdmaOp::try_read_sentinel()
{
    wants_sentinel_ = true;
    if (!has_room(stripes_, 0, 0))
        return false;
    for (std::size_t i = 0; i < stripes_; ++i) {
        QueuePair::Batch batch{*qps_.all()[i]};
        end_stripe(batch, i);
    }
    return true;
}

} // namespace weft::verbs
