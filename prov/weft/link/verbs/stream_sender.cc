#include "link/verbs/stream_sender.h"

namespace weft::verbs {
namespace {

// One is being read while the next is registered, and other messages wait for no more than these.
constexpr std::size_t most_advertised_bytes = 2 * largest_remote_buffer;

} // namespace

bool StreamSender::may_send(std::size_t size) const
{
    const QueuePair& qp = qps_.first();
    return qp.room() > 0 && (qp.fits_inline(size) || qp.reserve_buffers(1) == 1);
}

bool StreamSender::fits_backlog(std::size_t size) const
{
    return advertised_.empty() ||
           cost_ - advertised_.front().cost_before + backlog_cost(size) <= backlog_max;
}

void StreamSender::send(QueuePair::Batch& batch, PacketKind kind, Cursor& from, std::size_t size)
{
    const PacketHeader header{.kind = kind, .buffers_read = buffers_read_};
    batch.add_copy(IBV_WR_SEND_WITH_IMM, from, size).imm_data =
        std::bit_cast<std::uint32_t>(header);
    owes_ack_ = false;
}

void StreamSender::send(QueuePair::Batch& batch, PacketKind kind, Bytes body)
{
    const iovec piece{const_cast<std::byte*>(body.data()), body.size()};
    Cursor from{{{&piece, 1}, body.size()}};
    send(batch, kind, from, body.size());
}

// ---- The stream

std::size_t StreamSender::write(BufferView bytes, bool is_awaited)
{
    if (!sends_first_ && !qps_.has_heard())
        return 0;
    QueuePair::Batch batch{qps_.first()};
    if (is_awaited)
        batch.signal();
    if (!control_.empty() && !send_control(batch))
        return 0;

    std::size_t written = 0;
    for (std::span<const iovec> pieces = bytes.pieces; !pieces.empty();) {
        BufferView copied{};
        std::size_t count = 0;
        for (; count < pieces.size() && !is_zero_copy(pieces[count]); ++count)
            copied.size += pieces[count].iov_len;
        copied.pieces = pieces.first(count);
        const std::size_t size = copy(batch, copied);
        written += size;
        if (size < copied.size || count == pieces.size())
            break;

        pieces = pieces.subspan(count);
        const Bytes memory{static_cast<const std::byte*>(pieces[0].iov_base),
                           std::min(pieces[0].iov_len, largest_remote_buffer)};
        const Outcome outcome = advertise(batch, memory);
        if (outcome == Outcome::refused) {
            refused_ = extent_of(pieces[0]);
            continue;
        }
        written += outcome == Outcome::advertised ? memory.size() : 0;
        if (outcome == Outcome::later || memory.size() < pieces[0].iov_len)
            break;
        pieces = pieces.subspan(1);
    }
    if (written == bytes.size)
        refused_ = {};
    if (written > 0)
        stream_end_ = qps_.first().last_request();
    return written;
}

bool StreamSender::is_zero_copy(const iovec& piece) const
{
    return piece.iov_len > traits.copy_max && !refused_.contains(extent_of(piece));
}

std::size_t StreamSender::copy(QueuePair::Batch& batch, BufferView bytes)
{
    Cursor from{bytes};
    while (from.remaining() > 0) {
        const std::size_t size = std::min(from.remaining(), packet_size);
        if (!fits_backlog(size) || !may_send(size))
            break;
        send(batch, PacketKind::stream, from, size);
        cost_ += backlog_cost(size);
    }
    return bytes.size - from.remaining();
}

StreamSender::Outcome StreamSender::advertise(QueuePair::Batch& batch, Bytes memory)
{
    if (advertised_bytes_ + memory.size() > most_advertised_bytes ||
        !fits_backlog(sizeof(RemoteBuffer)) || !may_send(sizeof(RemoteBuffer)))
        return Outcome::later;
    const std::size_t stripes = qps_.stripes_for(memory.size());
    try {
        std::shared_ptr<Registration> registration =
            mr_cache_.acquire(MrCache::Purpose::remote_read, memory, qps_, stripes);
        if (!registration)
            return Outcome::refused;
        advertised_.push_back(
            {std::move(registration), memory.size(), cost_ + backlog_cost(sizeof(RemoteBuffer))});
    } catch (const std::bad_alloc&) {
        return Outcome::refused; // Part of the stream may have gone, so the caller must hear of it.
    }
    advertised_bytes_ += memory.size();
    cost_ = advertised_.back().cost_before;
    send(batch, PacketKind::remote_buffer,
         bytes_of(RemoteBuffer{advertised_.back().registration->remote(qps_, memory.data()),
                               static_cast<std::uint32_t>(memory.size()),
                               static_cast<std::uint32_t>(stripes)}));
    return Outcome::advertised;
}

void StreamSender::release_read_buffers()
{
    for (; buffers_released_ != qps_.buffers_read(); ++buffers_released_) {
        if (advertised_.empty())
            throw Error(EPROTO, "it has read a buffer that was not advertised to it");
        advertised_bytes_ -= advertised_.front().size;
        advertised_.pop_front();
    }
}

bool StreamSender::has_advertised(const Predicate& matches) const
{
    return std::ranges::any_of(advertised_, [&](const Advertised& buffer) {
        return buffer.registration && matches(buffer.registration->extent());
    });
}

void StreamSender::revoke_buffers(const Predicate& matches)
{
    for (Advertised& buffer : advertised_) {
        if (buffer.registration && matches(buffer.registration->extent()))
            buffer.registration.reset();
    }
}

bool StreamSender::has_revoked_buffers() const
{
    return std::ranges::any_of(advertised_,
                               [](const Advertised& buffer) { return !buffer.registration; });
}

bool StreamSender::is_delivered() const
{
    return advertised_bytes_ == 0 && qps_.first().has_finished(stream_end_);
}

// ---- Control packets

void StreamSender::queue_control(PacketKind kind, Bytes body)
{
    control_.push_back({kind, {body.begin(), body.end()}});
    qps_.schedule();
}

bool StreamSender::send_control(QueuePair::Batch& batch)
{
    for (; !control_.empty() && may_send(control_.front().body.size()); control_.pop_front())
        send(batch, control_.front().kind, control_.front().body);
    return control_.empty();
}

void StreamSender::on_buffer_read()
{
    ++buffers_read_;
    owes_ack_ = true;
    qps_.schedule();
}

bool StreamSender::flush()
{
    if (!owes_ack_ && control_.empty())
        return true;
    QueuePair::Batch batch{qps_.first()};
    if (send_control(batch) && owes_ack_ && may_send(0))
        send(batch, PacketKind::ack, {});
    return !owes_ack_ && control_.empty();
}

} // namespace weft::verbs
