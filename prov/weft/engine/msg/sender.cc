#include "engine/msg/sender.h"

namespace weft {
namespace {

bool is_better_lent(const Peer& peer, const SendRequest& request)
{
    const BufferView payload = request.payload;
    return payload.size > inject_size && peer.bulk_path && payload.pieces.size() == 1 &&
           peer.bulk_path->prefers_loan(
               {Cursor{payload}.next(SIZE_MAX), has_descriptor(request.flags)});
}

} // namespace

void Sender::start(Peer& peer, const SendRequest& request)
{
    const std::size_t size = request.payload.size;
    peer.use_window();
    const bool has_credit =
        size <= credit_free_max || size <= std::min(peer.link.eager_max, peer.sender.credit);
    if (asks_for(request.flags, FI_MATCH_COMPLETE) ||
        !(has_credit || (request.flags & FI_INJECT))) {
        send_rts(peer, request);
    } else if (is_better_lent(peer, request)) {
        send_rts(peer, request);
        peer.sender.optional_rts_end = peer.sender.rts_end;
        ready_list_.awaited().include(peer);
    } else {
        send_eagerly(peer, request, has_credit);
    }
    if (!(request.flags & op_flag::uncounted))
        count_message(peer, size);
    peer.own_end = peer.outbox.end();
    ready_list_.add(peer);
}

// An application that has several sends under way does not wait for each ACK, and the copies would
// cost it more.
bool Sender::should_copy_late(const Peer& peer, std::size_t size) const
{
    return size > inject_size && size <= peer.link.late_copy_max && peer.outbox.unsent() == 0 &&
           peer.sender.awaiting_ack_.empty() &&
           !reporter_.queue().is_unread(peer.sender.late_entry_);
}

void Sender::send_eagerly(Peer& peer, const SendRequest& request, bool has_credit)
{
    const std::size_t size = request.payload.size;
    const bool copies_late = !waits_for_peer(request.flags) && should_copy_late(peer, size);
    const bool is_copied = !copies_late && size <= std::max(inject_size, peer.link.copy_max);
    // A link that may have to replay needs a borrowed buffer until the peer has all of it.
    const bool wants_ack =
        waits_for_peer(request.flags) || (!is_copied && !copies_late && !peer.link.is_lossless);
    const bool asks = wants_ack || (peer.sender.messages_to_ask > 0 && peer.direct_path &&
                                    peer.direct_path->is_open());
    peer.sender.messages_to_ask -= peer.sender.messages_to_ask > 0 ? 1 : 0;
    const MessageFrame frame = message_frame(
        request, (asks ? frame_flag::wants_ack : 0) | (has_credit ? 0 : frame_flag::uncredited) |
                     (request.flags & op_flag::uncounted ? frame_flag::uncounted : 0));

    // The receiver's backlog then holds this payload, which takes the room of several messages.
    for (std::size_t covered = credit_free_max; !has_credit && covered < size;
         covered += credit_free_max)
        peer.use_window();
    sends_.reserve(1);
    reporter_.queue().make_room();
    peer.outbox.reserve(sizeof frame + (is_copied || copies_late ? size : 0));
    const bool is_awaited =
        request.flags & FI_COLLECTIVE ? request.context != nullptr : !is_inject(request.flags);
    Send* send = is_awaited || !is_copied || peer.state != PeerState::open
                     ? &sends_.make_from_free(peer, request)
                     : nullptr;
    if (is_copied) {
        peer.outbox.append(bytes_of(frame), Cursor{request.payload});
        peer.copied_end = peer.outbox.end();
    } else {
        peer.append_borrowing(bytes_of(frame), Cursor{request.payload}, send);
        send->copies_late = copies_late;
    }
    if (size > credit_free_max && has_credit)
        peer.sender.credit -= size;

    if (send)
        await(*send, wants_ack);
    else if (!(request.flags & FI_COLLECTIVE))
        peer.sender.untracked_end_ = peer.outbox.end();
}

void Sender::query_matches(Peer& peer)
{
    peer.outbox.append(bytes_of(FramePrefix{FrameType::match_query}));
    peer.sender.awaits_matches_ = true;
    peer.closing.sent_closing = false;
}

void Sender::await(Send& send, bool wants_ack)
{
    Peer& peer = send.peer;
    send.end = peer.outbox.end();
    (wants_ack ? peer.sender.awaiting_ack_ : peer.sender.awaiting_link_).push_back(send);
}

void Sender::on_connected(Peer& peer)
{
    sends_.reserve(1); // for the first message of each batch, which leaves the short path
    // Until now there was no link to count them for, and each has a record.
    for (const List<Send>* sends :
         {&peer.sender.offered_, &peer.sender.awaiting_link_, &peer.sender.awaiting_ack_}) {
        sends->for_each([&](const Send& send) {
            if (!(send.flags & op_flag::uncounted))
                count_message(peer, send.payload.size());
            peer.count(Counter::rendezvous) += sends == &peer.sender.offered_ ? 1 : 0;
        });
    }
}

void Sender::on_sent(Peer& peer, std::size_t size)
{
    peer.outbox.mark_sent(size);
    if (peer.link.is_lossless) {
        peer.outbox.release(peer.outbox.sent());
        on_transmitted(peer, peer.outbox.sent());
    }
}

void Sender::on_window_update(Peer& peer, std::uint64_t batch)
{
    if (peer.window.next != 0 || batch == 0 || batch > SendWindow::largest_batch)
        throw Error(FI_EIO, "it allowed ", batch, " more messages, which were not asked for");
    peer.window.next = static_cast<std::uint32_t>(batch);
}

void Sender::on_credit_recall(Peer& peer, std::uint64_t keep)
{
    const std::size_t spare = peer.sender.credit - std::min(peer.sender.credit, keep);
    peer.answers.add(sizeof(CountFrame), peer.outbox);
    ready_list_.answer(peer, CountFrame{{FrameType::credit_return}, spare});
    peer.sender.credit -= spare;
}

void Sender::on_matched(Peer& peer)
{
    if (!std::exchange(peer.sender.awaits_matches_, false))
        throw Error(FI_EIO, "it reported matches that were not asked about");
    reporter_.queue().make_room();
    if (Send* send = peer.sender.match_fence_; send && !List<Send>::is_listed(*send))
        complete(*send);
    ready_list_.add_urgent(peer); // A goodbye may have waited for this.
}

void Sender::on_ack(Peer& peer, const AckFrame& ack)
{
    if (ack.processed > peer.outbox.sent())
        throw Error(FI_EIO, "it acknowledged ", ack.processed, " bytes of ", peer.outbox.sent());
    if (ack.credit > largest_path_window - peer.sender.credit)
        throw Error(FI_EIO, "it granted ", ack.credit, " bytes of credit, which is too much");
    peer.sender.credit += ack.credit;
    if (ack.processed > peer.outbox.released())
        peer.outbox.release(ack.processed);
    peer.sender.acknowledged = std::max(peer.sender.acknowledged, ack.processed);
    complete_through(peer.sender.awaiting_link_, ack.processed);
    complete_through(peer.sender.awaiting_ack_, ack.processed);
}

// For one that is in no list. The queue must have room.
void Sender::complete(Send& send)
{
    Peer& peer = send.peer;
    if (peer.sender.match_fence_ == &send && peer.sender.awaits_matches_)
        return;
    const ContextWrapper* wrapper = wrapper_of(send.context, send.flags);
    if (is_silent(send.flags) && !(wrapper && wrapper->counter))
        peer.sender.silent_end_ = std::max(peer.sender.silent_end_, send.end);
    report_success(send.context, send.flags, send.payload.size());
    destroy(send);
}

void Sender::destroy(Send& send)
{
    if (send.peer.sender.match_fence_ == &send)
        send.peer.sender.match_fence_ = nullptr;
    sends_.destroy(send);
}

void Sender::complete_through(List<Send>& sends, StreamPosition position)
{
    for (Send* send = sends.front(); send && send->end <= position; send = sends.front()) {
        reporter_.queue().make_room();
        if (Peer& peer = send->peer; send->copies_late && send->end > peer.outbox.released()) {
            peer.outbox.stop_borrowing(send);
            peer.copied_end = std::max(peer.copied_end, send->end);
            peer.sender.late_entry_ = reporter_.queue().next_number();
        }
        sends.remove(*send);
        complete(*send);
    }
}

void Sender::on_lost(Peer& peer)
{
    SenderState& state = peer.sender;
    const bool has_lost_injects = state.untracked_end_ > peer.outbox.sent();
    // A goodbye follows an ACK, and so says exactly how far the peer has read.
    const bool has_lost_sends = peer.closing.got_goodbye && state.silent_end_ > state.acknowledged;
    state.untracked_end_ = state.silent_end_ = state.rts_end = state.optional_rts_end = 0;
    peer.copied_end = peer.own_end = 0;
    peer.window = {};
    state.awaits_matches_ = false;
    peer.outbox.reset();

    for (List<Send>* sends :
         {&state.awaiting_link_, &state.awaiting_ack_, &state.taken_, &state.offered_}) {
        while (Send* send = sends->front()) {
            fail(peer, *send, peer.error, peer.cause);
            if (sends == &state.offered_ || sends == &state.taken_)
                --rendezvous_count_;
            sends->remove(*send);
            destroy(*send);
        }
    }
    if (Send* send = state.match_fence_) {
        fail(peer, *send, peer.error, peer.cause);
        destroy(*send);
    }

    // These have no record, so one entry speaks for them all. MPI's ranks close in any order, and
    // would end the job on an entry for an inject that has crossed a goodbye.
    if (has_lost_sends || (has_lost_injects && peer.error != FI_ESHUTDOWN)) {
        fail(peer, SendRequest{}, peer.error,
             concat(peer.cause, "; messages that were accepted for it never arrived"));
    } else if (has_lost_injects) {
        peer.count(Counter::undelivered) += 1;
    }
}

} // namespace weft
