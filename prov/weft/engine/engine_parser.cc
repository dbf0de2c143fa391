// Reads a peer's stream, cut anywhere, into frames. Nothing in it is trusted.
#include "engine/engine_short_path.h"

namespace weft {

using Phase = Inbound::Phase;

static bool is_message(FramePrefix prefix)
{
    return prefix.type == FrameType::message && prefix.reserved == 0;
}

// An ACK for each piece of a long body would take as long as reading it.
static bool is_ack_due(const Inbound& inbound)
{
    constexpr std::size_t most_put_off = 256_KiB;
    return inbound.processed >= inbound.ack_at &&
           (inbound.phase != Phase::body || inbound.processed - inbound.ack_at >= most_put_off);
}

// The sender keeps no copy of such a body, and hears of its end anyway.
static void leave_out_of_acks(Peer& peer)
{
    Inbound& inbound = peer.inbound;
    const std::size_t interval = peer.link.ack_interval;
    // For its record in the outbox, and so that a sender on a network can time a long transfer.
    const std::uint64_t counted =
        std::max(interval / 16, peer.path_window > 0 ? inbound.body_left / 512 : 0);
    if (inbound.ack_at != UINT64_MAX && inbound.body_left > 4 * interval)
        inbound.ack_at += inbound.body_left - counted;
}

// Runs `take`, which deals with some of the peer's bytes, and then sees to what they call for.
[[gnu::always_inline]] inline void Engine::take_input(Peer& peer, auto take)
{
    try {
        take();
    } catch (const std::exception& error) {
        return on_exception(peer, error);
    }
    if (!peer.pending.queue.empty())
        ready_list_.add_urgent(peer); // What a fence waits for may have completed.
    if (is_ack_due(peer.inbound))
        ready_list_.on_ack_due(peer);
}

void Engine::on_bytes(Peer& peer, Bytes bytes)
{
    ++peer.ack.frames;
    // This short path saves 160 instructions.
    if (peer.inbound.processed + bytes.size() >= peer.inbound.ack_at ||
        !try_take_small<Search::all>(peer, bytes, receiver_.completions()))
        parse_or_fail(peer, bytes);
}

void Engine::on_bytes(Peer& peer, Bytes head, Bytes body)
{
    if (peer.inbound.phase == Phase::between_frames && head.size() == sizeof(MessageFrame)) {
        const auto frame = load<MessageFrame>(head.data());
        if (is_message(frame.prefix) && frame.prefix.body_size == body.size()) {
            peer.inbound.processed += sizeof frame + body.size();
            return take_input(peer, [&] { on_whole_message(peer, frame, body); });
        }
    }
    on_bytes(peer, head);
    on_bytes(peer, body);
}

// For bytes that are exactly one small reply, or one ACK, on which it saves 160 instructions.
[[gnu::always_inline]] inline bool Engine::try_take_answer(Peer& peer, Bytes frame)
{
    if (peer.inbound.phase != Phase::between_frames || frame.size() < sizeof(ReplyFrame))
        return false;
    const auto header = load<ReplyFrame>(frame.data());
    const Bytes body = frame.subspan(sizeof header);
    const auto prefix = std::bit_cast<std::uint64_t>(header.prefix);
    if (prefix == std::bit_cast<std::uint64_t>(prefix_for(FrameType::reply, body.size())))
        return initiator_.try_complete(peer, header.id, body);
    if (prefix != std::bit_cast<std::uint64_t>(FramePrefix{FrameType::ack}) ||
        frame.size() != sizeof(AckFrame))
        return false;
    on_ack(peer, load<AckFrame>(frame.data()));
    return true;
}

[[gnu::noinline]] void Engine::parse_or_fail(Peer& peer, Bytes bytes)
{
    peer.inbound.processed += bytes.size();
    take_input(peer, [&] {
        if (!try_take_answer(peer, bytes))
            parse(peer, bytes);
    });
}

[[gnu::noinline]] void Engine::parse(Peer& peer, Bytes bytes)
{
    Inbound& inbound = peer.inbound;
    const bool was_in_body = inbound.phase == Phase::body;
    std::size_t whole_messages = 0;
    while (!bytes.empty()) {
        std::size_t used = 0;
        switch (inbound.phase) {
        case Phase::between_frames:
        case Phase::header:
            used = take_whole_message(peer, bytes);
            whole_messages += used > 0 ? 1 : 0;
            if (used == 0)
                used = take_header(peer, bytes);
            break;
        case Phase::body:
            used = std::min<std::size_t>(bytes.size(), inbound.body_left);
            inbound.destination->write(bytes.first(used));
            on_body(peer, used);
            break;
        case Phase::ignoring:
            return;
        }
        bytes = bytes.subspan(used);
    }
    peer.ack.frames += whole_messages > 1 ? whole_messages - 1 : 0;
    // The ACK of a single message can travel with its reply. That of a burst should not wait for
    // the progress thread, since the peer keeps copies of all of it until then.
    if (whole_messages > 1 && inbound.processed >= inbound.ack_at)
        ready_list_.add_urgent(peer);
    else if (inbound.phase == Phase::body && !was_in_body)
        ready_list_.add(peer); // Only then is its engine asked whether it expects input.
}

// Returns the bytes used, which is 0 unless they start with a whole message. For one whose receive
// is waiting, this saves 400 instructions.
std::size_t Engine::take_whole_message(Peer& peer, Bytes bytes)
{
    if (peer.inbound.phase != Phase::between_frames || bytes.size() < sizeof(MessageFrame))
        return 0;
    const auto frame = load<MessageFrame>(bytes.data());
    const std::size_t size = sizeof frame + frame.prefix.body_size;
    if (!is_message(frame.prefix) || size > bytes.size())
        return 0;
    peer.inbound.body_size = frame.prefix.body_size;
    on_whole_message(peer, frame, bytes.subspan(sizeof frame, frame.prefix.body_size));
    return size;
}

void Engine::on_whole_message(Peer& peer, const MessageFrame& frame, Bytes payload)
{
    Completions& queue = receiver_.completions();
    const bool is_delivered =
        frame.prefix.flags & frame_flag::uncredited ? false
        : frame.prefix.flags & frame_flag::collective
            ? receiver_.try_deliver_collective(peer, frame, payload)
            : queue.has_room() && !peer.inbound.holds_completions &&
                  receiver_.try_deliver<max_message_size>(peer, frame, payload, queue);
    if (!is_delivered) {
        IncomingPayload& incoming = receiver_.on_message(peer, frame);
        incoming.destination.write(payload);
        receiver_.on_arrived(incoming, payload.size());
    }
    if (frame.prefix.flags & frame_flag::wants_ack)
        ready_list_.ack_now(peer);
}

std::size_t Engine::take_header(Peer& peer, Bytes bytes)
{
    Inbound& inbound = peer.inbound;
    std::size_t used = 0;
    if (inbound.phase == Phase::between_frames) {
        inbound.phase = Phase::header;
        inbound.header[0] = bytes[used++];
        inbound.header_filled = 1;
    }
    const FrameShape* shape = shape_of(load<FrameType>(inbound.header.data()));
    if (!shape) {
        throw Error(FI_EIO, "it sent a frame of the unknown type ",
                    std::to_integer<int>(inbound.header[0]));
    }
    const std::size_t size = shape->header_size;
    const std::size_t more = std::min(size - inbound.header_filled, bytes.size() - used);
    copy_bytes(&inbound.header[inbound.header_filled], bytes.data() + used, more);
    inbound.header_filled += more;
    if (inbound.header_filled == size)
        on_header(peer);
    return used + more;
}

void Engine::on_header(Peer& peer)
{
    Inbound& inbound = peer.inbound;
    const std::byte* header = inbound.header.data();
    const auto prefix = load<FramePrefix>(header);
    if (prefix.reserved != 0)
        throw Error(FI_EIO, "it sent a frame with ", prefix.reserved, " in a reserved field");
    if (prefix.body_size != 0 && !shape_of(prefix.type)->may_have_body)
        throw Error(FI_EIO, "it sent a body with a frame of type ", static_cast<int>(prefix.type));

    inbound.phase = Phase::between_frames;
    inbound.body_left = prefix.body_size;
    switch (prefix.type) {
    case FrameType::message:
        inbound.payload = &receiver_.on_message(peer, load<MessageFrame>(header));
        inbound.destination = &inbound.payload->destination;
        break;
    case FrameType::chunk:
        Fetcher::on_chunk(peer, load<ChunkFrame>(header));
        break;
    case FrameType::rts:
        inbound.payload = receiver_.on_rts(peer, load<RtsFrame>(header));
        if (inbound.payload)
            inbound.destination = &inbound.payload->destination;
        if (inbound.body_left == 0)
            return;
        break;
    case FrameType::long_write:
        target_.on_long_write(peer, load<LongWriteFrame>(header));
        if (inbound.body_left == 0)
            return;
        break;
    case FrameType::long_reply:
        initiator_.on_long_reply(peer, load<LongReplyFrame>(header));
        if (inbound.body_left == 0)
            return;
        break;
    case FrameType::write: {
        RmaTargetOp& write = target_.on_write(peer, load<WriteFrame>(header));
        inbound.destination = &write.cursor;
        inbound.body_left = write.size;
        break;
    }
    case FrameType::atomic:
        inbound.destination = &target_.on_atomic(peer, load<AtomicFrame>(header)).cursor;
        break;
    case FrameType::reply:
        inbound.rma_op = &initiator_.on_reply(peer, load<ReplyFrame>(header));
        inbound.destination = &inbound.rma_op->unfilled;
        break;
    case FrameType::range:
        return target_.on_range(peer, load<RangeFrame>(header));
    case FrameType::dimension:
        return target_.on_dimension(peer, load<DimensionFrame>(header));
    case FrameType::read:
        return target_.on_read(peer, load<ReadFrame>(header));
    case FrameType::denial:
        return initiator_.on_denial(peer, load<DenialFrame>(header));
    case FrameType::fetch:
        return lender_.on_fetch(peer, load<FetchFrame>(header));
    case FrameType::fin:
        return lender_.on_fin(peer, load<FinFrame>(header));
    case FrameType::revocation:
        return fetcher_.on_revocation(peer, load<DenialFrame>(header));
    case FrameType::padding:
        return;
    case FrameType::ack:
        return on_ack(peer, load<AckFrame>(header));
    case FrameType::closing:
        return receiver_.on_closing(peer);
    case FrameType::window_request:
        return receiver_.on_window_request(peer);
    case FrameType::window_update:
        return Sender::on_window_update(peer, load<CountFrame>(header).count);
    case FrameType::credit_recall:
        return sender_.on_credit_recall(peer, load<CountFrame>(header).count);
    case FrameType::credit_return:
        return receiver_.on_credit_return(peer, load<CountFrame>(header).count);
    case FrameType::match_query:
        return receiver_.on_match_query(peer);
    case FrameType::matched:
        return sender_.on_matched(peer);
    case FrameType::goodbye:
        peer.closing.got_goodbye = true;
        peer.closing.may_answer_goodbye = peer.outbox.unsent() == 0;
        return end(peer, PeerState::departed, FI_ESHUTDOWN, "it has closed its endpoint");
    }
    inbound.phase = Phase::body;
    inbound.body_size = prefix.body_size;
    inbound.acks_body = prefix.flags & frame_flag::wants_ack;
    if (inbound.range || inbound.acks_body)
        leave_out_of_acks(peer);
    if (inbound.body_left == 0)
        on_body(peer, 0);
}

void Engine::on_body(Peer& peer, std::size_t size)
{
    Inbound& inbound = peer.inbound;
    inbound.body_left -= size;
    FetchRange* range = inbound.range;
    if (inbound.body_left == 0) {
        inbound.phase = Phase::between_frames;
        inbound.range = nullptr;
        if (inbound.acks_body)
            ready_list_.ack_now(peer);
    }
    const auto type = load<FrameType>(inbound.header.data());
    if (range)
        fetcher_.on_body(*range, size);
    else if (type == FrameType::message || type == FrameType::rts)
        receiver_.on_arrived(*inbound.payload, size);
    else if (inbound.body_left == 0 && type == FrameType::reply)
        initiator_.on_replied(*inbound.rma_op);
    else if (inbound.body_left == 0)
        target_.on_body_end(peer);
}

void Engine::on_ack(Peer& peer, const AckFrame& ack)
{
    sender_.on_ack(peer, ack);
    initiator_.on_acknowledged(peer, ack.processed);
}

BufferView Engine::destination(Peer& peer, std::span<iovec, iov_limit> storage,
                               std::size_t most) const
{
    const Inbound& inbound = peer.inbound;
    if (inbound.phase != Phase::body)
        return {};
    return inbound.destination->peek(std::min<std::size_t>(inbound.body_left, most), storage);
}

void Engine::on_placed(Peer& peer, std::size_t size)
{
    peer.inbound.processed += size;
    take_input(peer, [&] {
        peer.inbound.destination->skip(size);
        on_body(peer, size);
    });
}

} // namespace weft
