// The receiving half of the bulk protocol, which records.h outlines: divides a payload between the
// stream and the peer's bulk path, and asks the stream for whatever the path fails to bring.
#pragma once

#include "engine/bulk/lender.h"

namespace weft {

class Fetcher {
public:
    struct Request {
        PayloadKind kind;
        LoanTicket loan;
        // It may be shorter than the payload. Its pieces last as the fetch does.
        Cursor destination;
        std::size_t head = 0;
        // The head is the body of the frame that is being read. Otherwise it is in place already.
        bool awaits_head = false;
        bool has_descriptor = false;
    };

    Fetcher(ReadyList& ready_list, const Lender& lender) : ready_list_(ready_list), lender_(lender)
    {}

    // After this, one start() cannot throw.
    void reserve(Peer& peer);
    // `on_end` is never called from here. If this throws, nothing has started.
    Fetch& start(Peer& peer, const Request& request, Fetch::Handler on_end);
    // Ends a loan. A fetch does that itself, so this is for one of which nothing is wanted.
    void send_fin(Peer& peer, LoanId loan_id, unsigned flags = 0) const;
    // Tells the lender of every fetch. It takes an ACK, or word of a later loan, to mean that no
    // other has begun, so this comes before those.
    void announce(Peer& peer) const;
    // No more bytes land. It still ends as usual, once the stream has brought what was asked.
    void discard(Fetch& fetch);

    // Starts the ranges that can start, and ends the fetches that have none.
    void advance(Peer& peer);

    // ---- What the lender sends. Each throws an Error if it breaks the protocol.

    // Points the peer's parser at the range. Then on_body() tells how much has gone there.
    static void on_chunk(Peer& peer, const ChunkFrame& frame);
    void on_body(FetchRange& range, std::size_t size);
    void on_revocation(Peer& peer, const DenialFrame& frame);

    // ---- The bulk path.

    void on_read(RangeRead& read, bool has_succeeded);
    // Closes it. The stream will be asked for what was on it.
    static void halt_path(Peer& peer);

    // Forgets the peer's fetches, without telling their owners.
    void on_lost(Peer& peer);

    std::size_t records_in_use() const { return fetches_.in_use(); }

private:
    static void reserve_frames(Peer& peer);
    static void forget_announcement(Fetch& fetch);
    std::size_t share_of_path(const Fetch& fetch, const LoanTicket& loan) const;
    bool try_start_ranges(Fetch& fetch);
    static bool try_take_turn(Fetch& fetch);
    void start_on_stream(Fetch& fetch);
    bool try_start_on_path(Fetch& fetch);
    FetchRange& make_range(Fetch& fetch, std::uint64_t offset, std::uint64_t size);
    void ask_stream(FetchRange& range) const;
    static void take_from_carrier(FetchRange& range);
    static void give_back(FetchRange& range);
    void destroy(FetchRange& range);
    void end_range(FetchRange& range);
    void finish(Fetch& fetch);
    void destroy(Fetch& fetch);

    ReadyList& ready_list_;
    const Lender& lender_;
    Pool<Fetch> fetches_;
    Pool<FetchRange> ranges_;
};

} // namespace weft
