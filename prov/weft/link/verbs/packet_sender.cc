#include "link/verbs/packet_sender.h"

namespace weft::verbs {

// Sends what has to go before the stream. Returns whether that may follow.
bool PacketSender::is_clear(QueuePair::Batch& batch)
{
    if (is_moving_ || !qps_.starter().has_heard())
        return false;
    for (; !control_.empty() && may_send(control_.front().body.size()); control_.pop_front()) {
        batch.send(control_.front().kind, control_.front().body);
        owes_first_packet_ = false;
    }
    return control_.empty();
}

// ---- The stream

std::size_t PacketSender::write(QueuePair::Batch& batch, StreamPosition start, BufferView bytes,
                                bool is_awaited)
{
    if (!is_clear(batch))
        return 0;
    Cursor from{bytes};
    while (from.remaining() > 0) {
        const std::size_t size = std::min(from.remaining(), batch.qp().largest_packet());
        if (!may_send(size))
            break;
        batch.send(PacketKind::stream, from, size);
    }
    const std::size_t taken = bytes.size - from.remaining();
    if (taken > 0) {
        owes_first_packet_ = false;
        sent_.position = start + taken;
        mark_end(batch, is_awaited);
    }
    return taken;
}

// On iWARP a send may finish before it has left this host.
void PacketSender::mark_end(QueuePair::Batch& batch, bool is_awaited)
{
    const bool needs_read = batch.qp().rail().is_iwarp();
    sent_.request = needs_read ? unconfirmed : batch.qp().last_request();
    owes_confirmation_ |= is_awaited;
    confirm(batch);
}

void PacketSender::confirm(QueuePair::Batch& batch)
{
    if (!owes_confirmation_)
        return;
    if (sent_.request == unconfirmed) {
        if (!batch.qp().has_room_for(1))
            return;
        batch.flush();
        sent_.request = batch.qp().last_request();
    }
    batch.signal();
    owes_confirmation_ = false;
    if (awaited_.position <= delivered_)
        awaited_ = sent_;
}

StreamPosition PacketSender::delivered()
{
    if (has_reached(sent_))
        delivered_ = sent_.position;
    else if (has_reached(awaited_))
        delivered_ = std::max(delivered_, awaited_.position);
    return delivered_;
}

// ---- Control packets

void PacketSender::queue_control(PacketKind kind, Bytes body)
{
    control_.push_back({kind, {body.begin(), body.end()}});
    qps_.schedule();
}

bool PacketSender::flush(QueuePair::Batch& batch)
{
    confirm(batch);
    if (is_clear(batch) && owes_first_packet_ && may_send(0)) {
        batch.send(PacketKind::credit);
        owes_first_packet_ = false;
    }
    if (qps_.successor() && !is_moving_ && control_.empty() && may_send(0)) {
        batch.send(PacketKind::moved);
        mark_end(batch, true);
        is_moving_ = true;
    }
    return !has_due() || !batch.qp().has_credit() || !qps_.starter().has_heard();
}

// Nothing that follows may overtake what is still in the starter's queue, such as a window's bind.
void PacketSender::follow_successor()
{
    if (!is_moving_ || !has_reached(sent_))
        return;
    delivered_ = sent_.position;
    sent_.request = awaited_.request = 0;
    is_moving_ = false;
    qps_.move_to_successor();
}

} // namespace weft::verbs
