#include "engine/bulk/lender.h"

namespace weft {
namespace {

// So that one system call can take several.
constexpr std::size_t chunks_ahead = 2;

RemoteMemory lend_to_path(BulkPath& path, LoanId id, const Lender::Payload& payload)
{
    const std::size_t size = payload.bytes.remaining();
    if (!payload.bytes.is_plain()) {
        const DeviceRun run = payload.bytes.device_run();
        return run ? path.lend_device(run, size) : RemoteMemory{};
    }
    const Bytes run = Cursor{payload.bytes}.next(SIZE_MAX);
    return run.size() == size ? path.lend(id, {run, payload.has_descriptor}) : RemoteMemory{};
}

} // namespace

// ---- Lending

void Lender::reserve(Peer& peer)
{
    peer.outbox.reserve(1_KiB);
    loans_.reserve(1);
    ids_.reserve_one();
}

std::size_t Lender::head_for(const Peer& peer, PayloadKind kind, std::size_t size)
{
    const bool would_overtake =
        kind == PayloadKind::write ? peer.blockers.long_writes > 0 : peer.lender.owed_replies_ > 0;
    if (would_overtake || peer.outbox.unsent() > chunks_ahead * peer.link.chunk_size)
        return 0;
    return size <= peer.link.push_max ? size : peer.link.head_max;
}

// As much as one frame can borrow.
Cursor Lender::next_piece(Cursor payload, std::size_t most)
{
    std::array<iovec, iov_limit> storage;
    payload.limit_to(payload.is_plain() ? payload.peek(most, storage).size : most);
    return payload;
}

Loan& Lender::make(Peer& peer, const Payload& payload, std::size_t head, Loan::Handler on_event)
{
    Loan& loan = loans_.make_from_free(peer, payload.kind, payload.bytes, std::move(on_event));
    loan.id = ids_.add_to_free(loan);
    peer.lender.loans_.push_back(loan);
    ++peer.lender.loan_count_;
    if (peer.bulk_path && head < loan.size)
        loan.remote = lend_to_path(*peer.bulk_path, loan.id, payload);
    loan.is_self_serving = loan.remote && peer.bulk_path->is_self_serving(loan.remote);
    self_serving_ += loan.is_self_serving ? 1 : 0;
    if (loan.kind != PayloadKind::message || loan.size <= peer.link.eager_max)
        set_in_demand(loan);
    return loan;
}

LoanTicket Lender::ticket_for(const Loan& loan) const
{
    const bool lends_to_others = loans_.in_use() > loan.peer.lender.loan_count_;
    return {loan.size, loan.remote, loan.id, lends_to_others, !loan.payload.is_plain()};
}

void Lender::announce(Loan& loan, Bytes header, const Cursor& head)
{
    loan.peer.append_borrowing(header, head, &loan);
    loan.end = loan.peer.outbox.end();
    loan.asked = loan.staged = head.remaining();
    set_owed(loan, loan.kind != PayloadKind::message && !loan.is_all_in_stream());
}

void Lender::set_owed(Loan& loan, bool is_owed)
{
    if (std::exchange(loan.is_owed, is_owed) == is_owed)
        return;
    const auto adjust = [&](auto& count) { is_owed ? ++count : --count; };
    if (loan.kind == PayloadKind::message)
        adjust(loan.peer.lender.owed_messages_);
    else if (loan.kind == PayloadKind::write)
        adjust(loan.peer.blockers.long_writes);
    else
        adjust(loan.peer.lender.owed_replies_);
}

void Lender::set_in_demand(Loan& loan)
{
    if (!std::exchange(loan.is_in_demand, true))
        loan.peer.lender.bytes_in_demand_ += loan.size;
}

void Lender::end_self_serving(Loan& loan)
{
    self_serving_ -= std::exchange(loan.is_self_serving, false) ? 1 : 0;
}

void Lender::revoke(Loan& loan, Denial cause, const Range& range)
{
    Peer& peer = loan.peer;
    if (loan.remote)
        peer.bulk_path->revoke(loan.id);
    loan.revoked = cause;
    loan.revoked_range = range;
    peer.outbox.stop_borrowing(&loan);
}

// ---- What the borrower sends

Loan& Lender::find(const Peer& peer, LoanId id) const
{
    Loan* loan = ids_.find(id);
    if (!loan || &loan->peer != &peer || loan->has_fin)
        throw Error(FI_EIO, "it named payload ", id, ", which is not lent to it");
    return *loan;
}

void Lender::on_fetch(Peer& peer, const FetchFrame& frame)
{
    Loan& loan = find(peer, frame.loan_id);
    if (frame.size > loan.size - loan.asked || frame.offset > loan.size - frame.size) {
        throw Error(FI_EIO, "it asked for ", frame.size, " more bytes at offset ", frame.offset,
                    " of a payload of ", loan.size);
    }
    if (frame.size > 0) {
        if (++loan.ranges_asked > most_stream_ranges)
            throw Error(FI_EIO, "it asked for more than ", most_stream_ranges, " ranges");
        peer.lender.due_.push_back(ranges_.make(loan, frame.offset, frame.size));
        ++loan.ranges_due;
        end_self_serving(loan);
        loan.asked += frame.size;
        ready_list_.add_urgent(peer);
    }
    if (!std::exchange(loan.is_taken, true)) {
        ++peer.lender.taken_;
        set_in_demand(loan);
        set_owed(loan, !loan.is_all_in_stream());
        loan.on_event(Loan::Event::taken);
    }
}

void Lender::on_fin(Peer& peer, const FinFrame& frame)
{
    Loan& loan = find(peer, frame.loan_id);
    const bool is_declined = frame.prefix.flags & frame_flag::declined;
    if (loan.ranges_due > 0 || loan.end > peer.outbox.sent() ||
        (is_declined && loan.kind != PayloadKind::message))
        throw Error(FI_EIO, "it ended payload ", loan.id, " before it had what it asked for");
    // It has every frame of this loan, so no replay will need the memory.
    if (loan.end > peer.outbox.released())
        peer.outbox.release(loan.end);
    if (loan.is_owed)
        ready_list_.add_urgent(peer); // A goodbye may have waited for this.
    set_owed(loan, false);
    loan.has_fin = true;
    loan.is_declined = is_declined;
    if (!loan.remote || peer.bulk_path->try_end(loan.id))
        finish(loan);
    else
        loan.on_event(Loan::Event::returned);
}

// ---- Chunks

void Lender::write_chunks(Peer& peer)
{
    LenderState& state = peer.lender;
    while (state.has_due_ranges() &&
           peer.outbox.unsent_before(state.chunks_end_) < chunks_ahead * peer.link.chunk_size) {
        DueRange& range = state.due_.first();
        Loan& loan = range.loan;
        write_chunk(range);
        loan.end = state.chunks_end_ = peer.outbox.end();
        if (range.size == 0)
            destroy(range);
        if (loan.is_all_in_stream())
            set_owed(loan, false);
    }
}

void Lender::write_chunk(DueRange& range)
{
    Loan& loan = range.loan;
    if (loan.revoked != Denial::none) {
        loan.peer.outbox.append(bytes_of(
            DenialFrame{{FrameType::revocation}, loan.revoked_range, loan.id, loan.revoked}));
        loan.is_cut_short = true;
        range.size = 0;
        return;
    }
    Cursor rest = loan.payload;
    rest.skip(range.offset);
    const Cursor body = next_piece(rest, std::min(range.size, loan.peer.link.chunk_size));
    const std::size_t size = body.remaining();
    loan.peer.append_borrowing(
        bytes_of(ChunkFrame{prefix_for(FrameType::chunk, size), range.offset, loan.id}), body,
        &loan);
    range.offset += size;
    range.size -= size;
    loan.staged += size;
}

// ---- Ending

void Lender::on_path_halted(Peer& peer)
{
    peer.lender.loans_.for_each([&](Loan& loan) {
        loan.remote = {};
        end_self_serving(loan);
        if (loan.has_fin) {
            peer.lender.loans_.remove(loan);
            peer.lender.released_.push_back(loan);
        }
    });
}

void Lender::finish_released(Peer& peer)
{
    while (Loan* loan = peer.lender.released_.front())
        finish(*loan);
}

void Lender::finish(Loan& loan)
{
    using enum Loan::Event;
    const Loan::Handler on_event = std::move(loan.on_event);
    const auto outcome = loan.is_declined ? declined : loan.is_cut_short ? cut_short : finished;
    destroy(loan);
    on_event(outcome);
}

void Lender::destroy(DueRange& range)
{
    --range.loan.ranges_due;
    List<DueRange>::remove(range);
    ranges_.destroy(range);
}

void Lender::destroy(Loan& loan)
{
    LenderState& state = loan.peer.lender;
    set_owed(loan, false);
    state.taken_ -= loan.is_taken ? 1 : 0;
    --state.loan_count_;
    state.bytes_in_demand_ -= loan.is_in_demand ? loan.size : 0;
    end_self_serving(loan);
    List<Loan>::remove(loan);
    ids_.remove(loan.id);
    loans_.destroy(loan);
}

void Lender::on_lost(Peer& peer)
{
    finish_released(peer);
    peer.lender.due_.for_each([&](DueRange& range) { destroy(range); });
    peer.lender.loans_.for_each([&](Loan& loan) { destroy(loan); });
    peer.lender.chunks_end_ = 0; // The stream starts again.
}

} // namespace weft
