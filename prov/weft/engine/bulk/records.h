// Both sides' records of a payload that has left the stream's order.
//
//     lender                                     borrower
//     rts, long_write or long_reply          ->  with a LoanTicket, and perhaps a head as its body
//                                            <-  fetch, for each range that the stream is to carry
//     chunk ...                              ->  The borrower's BulkPath reads the other ranges.
//                                            <-  fin
//
// Every loan ends with one FIN, or with its peer. Its owner hears of that once the path has shut
// the borrower out.
#pragma once

#include <functional>
#include <optional>

#include "base/list.h"
#include "wire/bulk_path.h"

namespace weft {

struct Peer;

// A borrower asks for no more ranges than this of one payload.
inline constexpr std::size_t most_stream_ranges = 64;

struct Loan : ListHook<> {
    // Each of the last three ends it. `returned` comes before one, if the path is slow to end it.
    enum class Event { taken, returned, finished, declined, cut_short };
    using Handler = std::function<void(Event)>;

    Loan(Peer& to, PayloadKind of, const Cursor& lent, Handler handler)
        : peer(to), kind(of), size(lent.remaining()), payload(lent), on_event(std::move(handler))
    {}

    bool is_all_in_stream() const { return staged == size; }

    Peer& peer;
    PayloadKind kind;
    bool is_taken = false;        // The borrower has begun to fetch it.
    bool is_owed = false;         // It is sure to be fetched, and is not all in the stream yet.
    bool is_cut_short = false;    // The borrower has asked for a range since it was revoked.
    bool is_self_serving = false; // as its path has it, until the stream is asked for a range
    bool is_in_demand = false;    // The borrower fetches it without waiting for a receive.
    bool has_fin = false;
    bool is_declined = false; // by that
    LoanId id = 0;
    std::uint64_t size;
    Cursor payload;
    RemoteMemory remote{};    // while the path has it open
    std::uint64_t asked = 0;  // of the stream, with the head
    std::uint64_t staged = 0; // of those, in the outbox
    std::uint32_t ranges_asked = 0;
    std::uint32_t ranges_due = 0;
    StreamPosition end = 0;        // of its last frame so far
    Denial revoked = Denial::none; // with `revoked_range`
    Range revoked_range;
    Handler on_event;
};

// A range that the borrower has asked of the stream, as far as it is not in the outbox yet.
struct DueRange : ListHook<> {
    DueRange(Loan& of, std::uint64_t first, std::uint64_t count)
        : loan(of), offset(first), size(count)
    {}

    Loan& loan;
    std::uint64_t offset;
    std::uint64_t size;
};

class LenderState {
public:
    bool has_due_ranges() const { return !due_.empty(); }
    std::uint64_t bytes_in_demand() const { return bytes_in_demand_; }
    bool has_released_loans() const { return !released_.empty(); }
    // Whether the peer is at work on some loan.
    bool has_taken_loans() const { return taken_ > 0; }
    // Whether a message that a receive has taken has payload that may land after later frames.
    bool owes_messages() const { return owed_messages_ > 0; }

private:
    friend class Lender;

    List<Loan> loans_;
    List<Loan> released_; // that have had their FIN, and whose path has halted since
    List<DueRange> due_;
    StreamPosition chunks_end_ = 0;
    std::uint64_t bytes_in_demand_ = 0;
    std::uint32_t loan_count_ = 0;
    std::uint32_t taken_ = 0;
    std::uint32_t owed_messages_ = 0;
    std::uint32_t owed_replies_ = 0;
};

struct Fetch;
struct OfFetch;
struct Unstarted;
struct Unannounced;

// A range that is on its way, or that a path has given back.
struct FetchRange : RangeRead, ListHook<>, ListHook<OfFetch> {
    enum class Carrier : std::uint8_t { stream, path, none };

    FetchRange(Fetch& of, std::uint64_t first, std::uint64_t count)
        : ListHook<>{}, fetch(of), offset(first), size(count)
    {}

    Fetch& fetch;
    std::uint64_t offset; // These two move on with each byte that the stream brings.
    std::uint64_t size;
    Carrier carrier = Carrier::none;
};

// The borrower's side of a loan. The stream carries [next, split), and the path [split, end).
struct Fetch : ListHook<>, ListHook<Unstarted>, ListHook<Unannounced> {
    // It is given the lender's denial, or null. The FIN follows whatever it sends.
    using Handler = std::function<void(const DenialFrame*)>;

    Fetch(Peer& from, PayloadKind of, const LoanTicket& lent, const Cursor& to, Handler handler)
        : ListHook<Unstarted>{}, ListHook<Unannounced>{}, peer(from), kind(of), loan_id(lent.id),
          remote(lent.memory), destination(to), end(to.remaining()), on_end(std::move(handler))
    {}

    bool is_ordered() const { return kind != PayloadKind::message; }

    Peer& peer;
    PayloadKind kind;
    bool has_turn = false;  // among the ordered ones
    bool uses_path = false; // and has it
    bool has_descriptor = false;
    LoanId loan_id;
    std::uint32_t ranges_on_path = 0;
    RemoteMemory remote;
    Cursor destination;
    std::uint64_t next = 0;
    std::uint64_t split = 0;
    std::uint64_t end;
    List<FetchRange, OfFetch> ranges;
    std::optional<DenialFrame> denial;
    Handler on_end;
};

class FetcherState {
public:
    bool empty() const { return fetches_.empty(); }
    bool has_unstarted() const { return !unstarted_.empty() || !returned_.empty(); }
    bool has_stream_ranges() const { return !on_stream_.empty(); }
    bool has_path_reads() const { return !on_path_.empty(); }

private:
    friend class Fetcher;

    List<Fetch> fetches_;
    List<Fetch, Unstarted> unstarted_;     // that have ranges to start, or only their end to report
    List<Fetch, Unannounced> unannounced_; // of which the lender has heard nothing
    List<FetchRange> on_stream_;           // in the order in which they will come
    List<FetchRange> on_path_;
    List<FetchRange> returned_;
    std::uint32_t unannounced_count_ = 0;
    std::uint32_t turns_ = 0;         // ordered fetches that are under way
    std::uint32_t turns_on_path_ = 0; // of those
};

} // namespace weft
