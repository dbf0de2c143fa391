#include "engine/msg/sender.h"

#include "base/error.h"

namespace weft {
namespace {

constexpr std::string_view closed_first = "it closed its endpoint before taking the message";

} // namespace

void Sender::start(Peer& peer, const SendRequest& request)
{
    const std::size_t size = request.payload.size;
    peer.use_window();
    const bool may_be_eager =
        size <= inject_size || size <= std::min(peer.link.eager_max, peer.credit);
    if (may_be_eager && !asks_for(request.flags, FI_MATCH_COMPLETE))
        send_eagerly(peer, request);
    else
        offer(peer, request);
    count_message(peer, size);
    peer.own_end = peer.outbox.end();
    ready_list_.add(peer);
}

void Sender::send_eagerly(Peer& peer, const SendRequest& request)
{
    const std::size_t size = request.payload.size;
    const bool is_copied = size <= std::max(inject_size, peer.link.copy_max);
    // A link that may have to replay needs a borrowed buffer until the peer has all of it.
    const bool is_confirmed =
        waits_for_peer(request.flags) || (!is_copied && !peer.link.is_lossless);
    // No later access can go directly until the peer has answered.
    const bool asks = is_confirmed || (peer.direct_path && peer.direct_path->is_open());
    const MessageFrame frame = message_frame(request, asks ? frame_flag::confirm : 0);

    sends_.reserve(1);
    reporter_.queue().make_room();
    if (is_copied)
        peer.outbox.append(bytes_of(frame), Cursor{request.payload});
    else
        peer.outbox.append_borrowing(bytes_of(frame), Cursor{request.payload});
    if (size > inject_size)
        peer.credit -= size;

    if (is_copied)
        peer.copied_end = peer.outbox.end();

    const bool is_awaited =
        request.flags & FI_COLLECTIVE ? request.context != nullptr : !is_inject(request.flags);
    if (is_awaited || !is_copied || peer.state != PeerState::open)
        await(sends_.make(peer, request), is_confirmed);
    else if (!(request.flags & FI_COLLECTIVE))
        peer.untracked_end = peer.outbox.end();
}

void Sender::offer(Peer& peer, const SendRequest& request)
{
    const std::size_t size = request.payload.size;
    const std::uint8_t flags =
        envelope_flags(request.flags) |
        (asks_for(request.flags, FI_MATCH_COMPLETE) ? frame_flag::on_match : 0);

    Send& send = sends_.make(peer, request);
    try {
        if (size <= inject_size) {
            send.injected = std::make_unique_for_overwrite<std::byte[]>(size);
            Cursor{request.payload}.read({send.injected.get(), size});
            const iovec copy{send.injected.get(), size};
            send.payload = Buffer{{{&copy, 1}, size}};
        }
        peer.outbox.reserve(sizeof(OfferFrame) + sizeof(FramePrefix));
        send.id = offers_.add(send);
    } catch (...) {
        sends_.destroy(send);
        throw;
    }
    peer.outbox.append(
        bytes_of(OfferFrame{{FrameType::offer, flags}, request.tag, request.data, size, send.id}));
    peer.offered.push_back(send);
    peer.offers_end = peer.outbox.end();
    if ((request.flags & FI_FENCE) && asks_for(request.flags, FI_MATCH_COMPLETE)) {
        // The level holds for the earlier messages too, whose own sends may be long over.
        peer.query_matches();
        peer.match_fence = &send;
    }
    peer.said_closing = false; // That covered only the offers before it.
    ++rendezvous_count_;
    peer.count(Counter::rendezvous) += 1;
}

void Sender::await(Send& send, bool is_confirmed)
{
    Peer& peer = send.peer;
    send.end = peer.outbox.end();
    (is_confirmed ? peer.awaiting_peer : peer.awaiting_link).push_back(send);
}

void Sender::on_connected(Peer& peer)
{
    sends_.reserve(1); // for the first message of each batch, which leaves the short path
    // Until now there was no link to count them for, and each has a record.
    for (const List<Send>* sends : {&peer.offered, &peer.awaiting_link, &peer.awaiting_peer}) {
        sends->for_each([&](const Send& send) {
            count_message(peer, send.payload.size());
            peer.count(Counter::rendezvous) += sends == &peer.offered ? 1 : 0;
        });
    }
}

void Sender::on_pull(Peer& peer, const PullFrame& pull)
{
    Send* send = offers_.find(pull.send_id);
    if (!send || &send->peer != &peer)
        throw Error(FI_EIO, "it pulled message ", pull.send_id, ", which is not on offer");
    if (pull.size > send->payload.size())
        throw Error(FI_EIO, "it pulled ", pull.size, " bytes of ", send->payload.size());

    const bool is_declined = pull.prefix.flags & frame_flag::declined;
    if (is_declined)
        report_failure(peer, send->context, send->flags, FI_ESHUTDOWN, closed_first);
    else
        reporter_.queue().make_room();

    offers_.remove(send->id);
    peer.offered.remove(*send);
    if (is_declined) {
        destroy(*send);
        --rendezvous_count_;
    } else if (pull.size == 0) {
        --rendezvous_count_;
        complete(*send);
    } else {
        send->unwritten = Cursor{send->payload.view()};
        send->unwritten.limit_to(pull.size);
        send->transfer_id = pull.transfer_id;
        peer.streaming.push_back(*send);
    }
    ready_list_.add_urgent(peer);
}

void Sender::write_chunks(Peer& peer)
{
    while (!peer.streaming.empty() &&
           peer.outbox.unsent_before(peer.chunks_end) < peer.link.chunk_size) {
        Send& send = *peer.streaming.front();
        Cursor body = send.unwritten;
        body.limit_to(peer.link.chunk_size);
        const std::size_t size = body.remaining();
        const bool is_last = size == send.unwritten.remaining();
        const bool is_confirmed = is_last && (waits_for_peer(send.flags) || !peer.link.is_lossless);

        const ChunkFrame frame{{.type = FrameType::chunk,
                                .flags = is_confirmed ? frame_flag::confirm : std::uint8_t{0},
                                .body_size = static_cast<std::uint32_t>(size)},
                               send.offset,
                               send.transfer_id};
        peer.outbox.append_borrowing(bytes_of(frame), body);
        peer.chunks_end = peer.outbox.end();
        send.unwritten.skip(size);
        send.offset += size;
        if (is_last) {
            peer.streaming.remove(send);
            --rendezvous_count_;
            await(send, is_confirmed);
        }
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
    const std::size_t spare = peer.credit - std::min(peer.credit, keep);
    peer.charge_for_answer(sizeof(CountFrame));
    ready_list_.answer(peer, CountFrame{{FrameType::credit_return}, spare});
    peer.credit -= spare;
}

void Sender::on_matched(Peer& peer)
{
    if (!std::exchange(peer.awaits_matches, false))
        throw Error(FI_EIO, "it reported matches that were not asked about");
    reporter_.queue().make_room();
    if (Send* send = peer.match_fence; send && !List<Send>::is_listed(*send))
        complete(*send);
    ready_list_.add_urgent(peer); // A goodbye may have waited for this.
}

void Sender::on_status(Peer& peer, const StatusFrame& status)
{
    if (status.processed > peer.outbox.sent())
        throw Error(FI_EIO, "it acknowledged ", status.processed, " bytes of ", peer.outbox.sent());
    if (status.credit > Allowance::largest_window - peer.credit)
        throw Error(FI_EIO, "it granted ", status.credit, " bytes of credit, which is too much");
    peer.credit += status.credit;
    if (status.processed > peer.outbox.released())
        peer.outbox.release(status.processed);
    peer.acknowledged = std::max(peer.acknowledged, status.processed);
    complete_through(peer.awaiting_link, status.processed);
    complete_through(peer.awaiting_peer, status.processed);
}

// For one that is in no list. The queue must have room.
void Sender::complete(Send& send)
{
    Peer& peer = send.peer;
    if (peer.match_fence == &send && peer.awaits_matches)
        return;
    if (is_silent(send.flags))
        peer.silent_end = std::max(peer.silent_end, send.end);
    report_success(send.context, send.flags, send.payload.size());
    destroy(send);
}

void Sender::destroy(Send& send)
{
    if (send.peer.match_fence == &send)
        send.peer.match_fence = nullptr;
    sends_.destroy(send);
}

void Sender::complete_through(List<Send>& sends, StreamPosition position)
{
    for (Send* send = sends.front(); send && send->end <= position; send = sends.front()) {
        reporter_.queue().make_room();
        sends.remove(*send);
        complete(*send);
    }
}

void Sender::on_lost(Peer& peer)
{
    const bool has_lost_injects = peer.untracked_end > peer.outbox.sent();
    // A goodbye follows a status, and so says exactly how far the peer has read.
    const bool has_lost_sends = peer.is_stream_whole && peer.silent_end > peer.acknowledged;
    peer.untracked_end = peer.silent_end = peer.copied_end = peer.own_end = 0;
    peer.offers_end = 0;
    peer.window = {};
    peer.awaits_matches = peer.has_queried_matches = false;
    peer.outbox.reset();

    for (List<Send>* sends :
         {&peer.awaiting_link, &peer.awaiting_peer, &peer.streaming, &peer.offered}) {
        while (Send* send = sends->front()) {
            report_failure(peer, send->context, send->flags, peer.error, peer.cause);
            if (sends == &peer.offered)
                offers_.remove(send->id);
            if (sends == &peer.offered || sends == &peer.streaming)
                --rendezvous_count_;
            sends->remove(*send);
            destroy(*send);
        }
    }
    if (Send* send = peer.match_fence) {
        report_failure(peer, send->context, send->flags, peer.error, peer.cause);
        destroy(*send);
    }

    // These have no record, so one entry speaks for them all. MPI's ranks close in any order, and
    // would end the job on an entry for an inject that has crossed a goodbye.
    if (has_lost_sends || (has_lost_injects && peer.error != FI_ESHUTDOWN)) {
        report_failure(peer, nullptr, 0, peer.error,
                       concat(peer.cause, "; messages that were accepted for it never arrived"));
    } else if (has_lost_injects) {
        peer.count(Counter::undelivered) += 1;
    }
}

} // namespace weft
