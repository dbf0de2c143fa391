#include "link/verbs/rc_connection.h"

#include <poll.h>

#include "link/ip_socket.h"

namespace weft::verbs {
namespace {

using namespace std::chrono_literals;

// For the adapter's last word on writes, which a hangup on the socket may overtake.
constexpr Duration wait_after_hangup = 100ms;

constexpr std::uint8_t unbatched_frames = 3;
constexpr std::uint8_t longest_burst = unbatched_frames + 15;
constexpr std::size_t largest_batched = 512;

} // namespace

RcConnection::RcConnection(Link& link, EndpointMemory& memory, const std::uint32_t& polls,
                           ConnectParams& params)
    : Connection(link, params.peer, FarEnd::of(params.socket.get()).is_within_host),
      sink_(link.sink()), polls_(polls),
      oob_(link.control(), std::move(params.socket), EPOLLRDHUP,
           [this] { sink_.on_hangup(peer(), "its connection was closed"); }),
      keepalive_(oob_.fd(), params.user.settings.timeout),
      wireup_(static_cast<WireupSetup&>(params.setup).finish(std::bit_cast<Rails>(params.address))),
      qps_(wireup_->qps()), receiving_(&qps_.starter()), sender_(qps_, params.is_active),
      paths_({*this, memory, qps_, sender_, retry_time(params.user.settings), oob_.fd(),
              wireup_->epoch()})
{
    qps_.progress = [this] { return progress(); };
    flush();
}

// ---- The stream

[[gnu::flatten]] Connection::Written RcConnection::write(Outbox& outbox, bool is_awaited)
{
    std::array<iovec, 64> storage;
    const BufferView bytes = gather(outbox, storage);
    std::size_t taken = 0;
    if (QueuePair::Batch batch{qps_.sending()}; paths_.post_due(batch))
        taken = sender_.write(batch, outbox.sent(), bytes, is_awaited);
    if (qps_.take_wish()) [[unlikely]]
        widen();
    return {bytes.size, taken};
}

// A post costs little, so only a burst of small frames waits for more, to share a packet.
bool RcConnection::should_batch(Queued op)
{
    // Its frame may be short, but it starts a long transfer.
    if (op.payload_size > inject_size)
        return false;
    if (std::exchange(burst_poll_, polls_) != polls_ || op.size == 0 || op.size > largest_batched)
        burst_length_ = 0;
    if (op.has_fi_more)
        return op.unsent < traits.copy_max;
    burst_length_ = burst_length_ == longest_burst ? unbatched_frames : burst_length_ + 1;
    return burst_length_ > unbatched_frames;
}

// The adapter's own acknowledgement may be lost with the queue pair, so one goes on the socket.
// These two make raw system calls, since the data path must reach no cancellation point.
void RcConnection::answer_goodbye(Bytes)
{
    const char answer = 0;
    syscall(SYS_sendto, oob_.fd(), &answer, sizeof answer, MSG_NOSIGNAL, 0L, 0L);
}

bool RcConnection::is_delivered() const
{
    char answer = 0;
    return sender_.is_delivered() ||
           syscall(SYS_recvfrom, oob_.fd(), &answer, sizeof answer, MSG_PEEK, 0L, 0L) > 0;
}

// ---- Progress

// Returns false if it is only waiting for room.
bool RcConnection::progress()
{
    if (paths_.is_halted())
        return false;
    try {
        const bool has_moved = handle_completions();
        if (qps_.has_ended()) [[unlikely]] {
            report_end();
            return true;
        }
        if (qps_.take_wish()) [[unlikely]]
            widen();
        if (!flush() || paths_.needs_polls())
            qps_.schedule();
        return has_moved;
    } catch (const std::exception& error) {
        sink_.on_exception(peer(), error);
        return true;
    }
}

// Posts what is due, apart from the stream. Returns false if some of it is waiting for room.
bool RcConnection::flush()
{
    if (qps_.successor() && paths_.is_settled(qps_.starter())) [[unlikely]]
        sender_.follow_successor();
    bool is_flushed = true;
    for (const auto& qp : qps_.all()) {
        {
            QueuePair::Batch batch{*qp};
            is_flushed &= paths_.post_due(batch);
            if (qp.get() == &qps_.sending() && sender_.has_due())
                is_flushed &= sender_.flush(batch);
        }
        is_flushed &= qp->update_credits();
    }
    return is_flushed;
}

bool RcConnection::handle_completions()
{
    bool has_moved = paths_.is_in_use() && paths_.report_accesses();
    const auto take = [&](PacketKind kind, Bytes body) {
        if (!paths_.is_halted())
            kind == PacketKind::stream ? sink_.on_bytes(peer(), body) : take_control(kind, body);
    };
    while (receiving_->try_take_packet(take))
        has_moved = true;
    has_moved |= paths_.is_in_use() && paths_.report_bulk();
    const StreamPosition delivered = sender_.delivered();
    if (std::exchange(reported_delivered_, delivered) != delivered && !qps_.has_ended())
        sink_.on_delivered(peer());
    return has_moved;
}

void RcConnection::take_control(PacketKind kind, Bytes body)
{
    if (kind == PacketKind::widen)
        qps_.wish_for_more();
    else if (kind == PacketKind::moved)
        std::exchange(receiving_, &qps_.successor_of(*receiving_))->on_stream_left();
    else if (!paths_.try_take(kind, body))
        throw Error(EPROTO, "it sent an unexpected packet of kind ", static_cast<int>(kind));
}

[[gnu::noinline]] void RcConnection::widen()
{
    if (wireup_->widen() == Wireup::Widening::is_up_to_peer &&
        !sender_.has_control(PacketKind::widen))
        sender_.queue_control(PacketKind::widen);
}

// ---- Ending

void RcConnection::report_end()
{
    drain();
    // On iWARP, the peer's end at a goodbye arrives before its answer on the socket.
    if (is_finished_ && qps_.starter().rail().is_iwarp() && !sender_.is_delivered()) {
        const NoCancel no_cancel;
        pollfd answer{oob_.fd(), POLLIN, 0};
        poll(&answer, 1, std::chrono::ceil<std::chrono::milliseconds>(wait_after_hangup).count());
    }
    const std::string_view fault = qps_.fault();
    if (!paths_.is_halted())
        sink_.on_disconnected(peer(), fault.empty() ? "its queue pairs must start afresh" : fault);
}

void RcConnection::drain()
{
    try {
        paths_.await_writes(wait_after_hangup);
        paths_.cut();
        handle_completions();
    } catch (const std::exception& error) {
        sink_.on_exception(peer(), error);
    }
}

} // namespace weft::verbs
