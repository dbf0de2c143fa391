// The sending half of the bulk protocol, which records.h outlines: announces a payload, and cuts
// the ranges that are asked of the stream into chunks.
#pragma once

#include "base/id_table.h"
#include "engine/ready_list.h"

namespace weft {

class Lender {
public:
    struct Payload {
        PayloadKind kind;
        Cursor bytes;
        bool has_descriptor = false;
    };

    explicit Lender(ReadyList& ready_list) : ready_list_(ready_list) {}

    // After this, lend() and a few short frames before it cannot throw.
    void reserve(Peer& peer);
    // Completes `frame` and queues it, with up to `head` bytes of the payload. That must stay until
    // the loan has ended or been revoked.
    template <class Frame>
    Loan& lend(Peer& peer, Frame frame, const Payload& payload, std::size_t head,
               Loan::Handler on_event)
    {
        const Cursor body = next_piece(payload.bytes, head);
        Loan& loan = make(peer, payload, body.remaining(), std::move(on_event));
        frame.prefix.body_size = static_cast<std::uint32_t>(body.remaining());
        frame.loan = ticket_for(loan);
        announce(loan, bytes_of(frame), body);
        return loan;
    }
    // What a write or a reply can send unasked, without overtaking or holding up much else.
    static std::size_t head_for(const Peer& peer, PayloadKind kind, std::size_t size);

    // Takes the memory back. What the peer has yet to fetch of it is denied.
    static void revoke(Loan& loan, Denial cause, const Range& range);

    // Both throw an Error if the peer breaks the protocol.
    void on_fetch(Peer& peer, const FetchFrame& frame);
    void on_fin(Peer& peer, const FinFrame& frame);

    // The bulk path has shut the borrower out of one loan that has had its FIN, or out of all.
    void on_released(LoanId id) { finish(*ids_.find(id)); }
    void on_path_halted(Peer& peer);
    void finish_released(Peer& peer);

    // Keeps a few chunks ahead of the link.
    void write_chunks(Peer& peer);
    // Forgets the peer's unfinished loans, without telling their owners.
    void on_lost(Peer& peer);

    std::size_t records_in_use() const { return loans_.in_use(); }
    // Whether some borrower may need this process before it can go on.
    bool may_be_needed() const { return loans_.in_use() > self_serving_; }

private:
    static Cursor next_piece(Cursor payload, std::size_t most);
    static void set_owed(Loan& loan, bool is_owed);
    static void set_in_demand(Loan& loan);
    void end_self_serving(Loan& loan);

    Loan& make(Peer& peer, const Payload& payload, std::size_t head, Loan::Handler on_event);
    LoanTicket ticket_for(const Loan& loan) const;
    static void announce(Loan& loan, Bytes header, const Cursor& head);
    Loan& find(const Peer& peer, LoanId id) const;
    static void write_chunk(DueRange& range);
    void finish(Loan& loan);
    void destroy(DueRange& range);
    void destroy(Loan& loan);

    ReadyList& ready_list_;
    Pool<Loan> loans_;
    Pool<DueRange> ranges_;
    IdTable<Loan> ids_;
    std::size_t self_serving_ = 0; // of the loans
};

} // namespace weft
