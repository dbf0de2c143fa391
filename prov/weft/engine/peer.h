// All that the engine knows of one other endpoint, grouped by the part of the engine that keeps it.
#pragma once

#include <atomic>
#include <map>
#include <string>

#include "base/counters.h"
#include "base/error.h"
#include "engine/bulk/records.h"
#include "engine/msg/windows.h"
#include "engine/rma/operations.h"
#include "wire/direct_path.h"
#include "wire/link_traits.h"
#include "wire/outbox.h"

namespace weft {

class PendingOp;

enum class PeerState : std::uint8_t {
    unconnected, // sends are accepted and wait
    open,
    interrupted, // its connection broke; sends are accepted and wait for the next
    departed,    // said goodbye
    failed,      // died, or broke the protocol
};

// The sends to the peer. Each member that is named `_end` is a position in the stream to it.
class SenderState {
public:
    // The rendezvous that the peer has not answered.
    const List<Send>& offered() const { return offered_; }
    bool awaits_receives() const { return !offered_.empty() || awaits_matches_; }
    bool has_taken() const { return !taken_.empty(); }
    bool awaits_link() const { return !awaiting_link_.empty(); }
    bool has_incomplete() const
    {
        return awaits_receives() || has_taken() || awaits_link() || !awaiting_ack_.empty();
    }

    std::size_t credit = 0;              // for eager payload
    StreamPosition rts_end = 0;          // of the last, unless that has been taken
    StreamPosition optional_rts_end = 0; // the same for one that could have been an eager message
    StreamPosition acknowledged = 0;
    // No RMA operation can take the direct path until the peer has answered the messages before it.
    // So this many more ask for an answer, in case another such operation follows.
    std::uint8_t messages_to_ask = 0;

private:
    friend class Sender;

    StreamPosition silent_end_ = 0;    // of the last send that ended with no entry, but for injects
    StreamPosition untracked_end_ = 0; // of the last inject
    std::size_t late_entry_ = SIZE_MAX; // of the last send that was copied late
    List<Send> offered_;
    List<Send> taken_;            // complete at their FIN
    List<Send> awaiting_link_;    // complete once they would outlive this process
    List<Send> awaiting_ack_;     // complete once acknowledged
    Send* match_fence_ = nullptr; // that has yet to complete
    bool awaits_matches_ = false; // a match_query has no answer yet
};

// The RMA and atomic operations on the peer's memory that have gone into the stream.
class InitiatorState {
public:
    bool has_incomplete() const { return update_count_ > 0 || !awaiting_reply_.empty(); }
    StreamPosition replied_end() const { return replied_end_; }
    // `visit` may destroy what it is given.
    void for_each(auto visit) const
    {
        awaiting_ack_.for_each(visit);
        awaiting_fin_.for_each(visit);
        awaiting_reply_.for_each(visit);
    }

private:
    friend class Initiator;

    List<RmaOp> awaiting_ack_;
    List<RmaOp> awaiting_fin_;
    std::size_t update_count_ = 0; // in those two
    List<RmaOp> awaiting_reply_;
    std::size_t reply_cost_ = 0;     // of those, toward `reply_window`
    StreamPosition replied_end_ = 0; // of the last of them that has completed
};

// The operations that are not in the stream. The dispatcher keeps these lists, which own them.
struct PendingState {
    bool empty() const { return queue.empty() && direct.empty(); }

    List<PendingOp> queue;            // one that must wait, and all after it
    List<PendingOp> direct;           // on the direct path, and kept in case that fails
    std::size_t fences = 0;           // in the queue
    bool has_queried_matches = false; // for the first in the queue
};

// What a new operation has to wait behind. They share a word so that a short path tests all.
struct Blockers {
    std::uint32_t pending_ops = 0; // in PendingState::queue
    std::uint16_t long_reads = 0;  // that await their reply
    std::uint16_t long_writes = 0; // whose payload may land after later frames
};

// Where the parser stands in the peer's stream.
struct Inbound {
    enum class Phase : std::uint8_t { between_frames, header, body, ignoring };

    // Between frames, and with no entry held back. The short paths need both, in one test.
    bool is_plain() const { return load<std::uint16_t>(&phase) == 0; }

    Phase phase = Phase::between_frames;
    bool holds_completions = false; // as ReceiverState has some
    bool acks_body = false;
    std::uint8_t header_filled = 0;
    std::uint32_t body_size = 0; // of the latest that took no short path
    std::uint64_t body_left = 0;
    StreamPosition processed = 0;
    StreamPosition ack_at = UINT64_MAX; // when to let the peer release what it keeps
    Cursor* destination = nullptr;      // of the body
    FetchRange* range = nullptr;        // that the body is part of, if it is of any
    IncomingPayload* payload = nullptr; // that the body of a message or an RTS otherwise belongs to
    RmaOp* rma_op = nullptr;            // that the body of a reply belongs to
    std::array<std::byte, largest_header> header{};
};
static_assert(offsetof(Inbound, holds_completions) == offsetof(Inbound, phase) + 1);

// The messages from the peer.
class ReceiverState {
public:
    bool has_incoming() const { return !incoming_.empty(); }

    GrantedCredit credit;
    BacklogShare backlog;

private:
    friend class Receiver;

    MessageNumber last_number_ = 0;
    List<IncomingPayload> incoming_;
    std::size_t unanswered_rts_ = 0;
    std::map<MessageNumber, HeldCompletion> held_completions_; // the first waits for its payload
    std::size_t unmatched_ = 0;                                // of the application's messages
    std::size_t unmatched_before_query_ = 0;
    MessageNumber queried_at_ = 0;
};

// The peer's RMA and atomic operations on this endpoint's memory.
class TargetState {
    friend class Target;

    RmaTargetOp* request_ = nullptr; // that is still coming in
    List<RmaTargetOp> long_reads_;   // whose memory is lent
    List<RmaTargetOp> long_writes_;  // whose payload is being fetched
    std::uint32_t long_read_count_ = 0;
    std::uint32_t long_write_count_ = 0;
};

// The next ACK to the peer.
struct AckState {
    bool is_owed = false;
    std::uint32_t frames = 0;     // since the last, roughly: each packet counts as one at least
    std::size_t grant = 0;        // credit that it will announce
    StreamPosition end = 0;       // of the last that was queued
    StreamPosition last_seen = 0; // of the peer's stream, by the last review of delayed ACKs
};

// An upper bound on the cost of the answers that an outbox still holds, with no record of each.
class AnswerBacklog {
public:
    // Throws if the peer has left more untaken than an honest one can: its ACKs lag by one window,
    // and the bound is up to twice the truth.
    void add(std::size_t cost, const Outbox& outbox)
    {
        if (outbox.released() >= older_end_) {
            older_ = std::exchange(newer_, 0);
            older_end_ = outbox.end();
        }
        newer_ += cost;
        if (older_ + newer_ > 16 * reply_window)
            throw Error(FI_EIO, "it keeps asking for replies, and does not take them");
    }

private:
    std::size_t older_ = 0;
    StreamPosition older_end_ = 0;
    std::size_t newer_ = 0;
};

// How the two streams end, when either endpoint closes or this process exits.
struct ClosingState {
    bool is_cut_off() const { return cut_off_at != UINT64_MAX; }

    bool sent_closing = false;              // since the last RTS or match_query
    bool is_output_closed = false;          // A goodbye is queued, or else the process is exiting.
    StreamPosition cut_off_at = UINT64_MAX; // how far the stream has to get before the exit
    bool has_stranded_injects = false;      // at exit, behind an operation that needs its buffer
    bool got_goodbye = false;
    bool may_answer_goodbye = false; // with a last ACK, since no frame was half sent
    bool is_settled = false;         // The peer has ended, and all that was under way has failed.
};

struct Awaited;
struct AckDelayed;

struct Peer : ListHook<>,
              ListHook<HeldBack>,
              ListHook<Creditor>,
              ListHook<Awaited>,
              ListHook<AckDelayed> {
    // About 1 MiB of copies, which any peer's outbox may hold.
    static constexpr std::size_t most_blocks = 256;
    // On a long or a striped path it may keep more for replay, while all outboxes hold under this.
    static constexpr std::size_t most_blocks_in_endpoint = 64_MiB / sizeof(Outbox::Block);

    Peer(Pool<Outbox::Block>& blocks, LinkCounters& no_link)
        : ListHook<>{}, ListHook<HeldBack>{}, ListHook<Creditor>{}, ListHook<Awaited>{},
          ListHook<AckDelayed>{}, counters(&no_link), outbox(blocks)
    {}

    bool has_ended() const { return state >= PeerState::departed; }
    bool has_undelivered() const
    {
        return outbox.unsent() > 0 || !sender.offered().empty() || owes_payload() ||
               !pending.empty();
    }
    // Whether the peer is sure to fetch some of a message or a write that is not in the stream yet.
    bool owes_payload() const { return lender.owes_messages() || blockers.long_writes > 0; }
    // Whether a receive that was waiting may yet take an RTS, or has done so and its payload is not
    // yet in the stream.
    bool has_payload_to_land() const
    {
        return sender.rts_end > sender.acknowledged || lender.owes_messages();
    }
    // Whether the stream has been asked for a payload that its lender may think self-serving.
    bool awaits_unexpected_chunks() const
    {
        return link.offloads_reads && fetcher.has_stream_ranges();
    }
    // Whether it should answer something, whatever its application does.
    bool owes_answer() const
    {
        return sender.optional_rts_end > sender.acknowledged || holds_up_work();
    }
    // The same, but for a message that was lent only to save a copy.
    bool holds_up_work() const
    {
        return initiator.has_incomplete() || awaits_unexpected_chunks() ||
               (!pending.queue.empty() && pending.direct.empty()) ||
               (link.has_credits && outbox.unsent() > 0);
    }
    // Whether its bulk path has reads that are waiting for this processor.
    bool has_reads_to_advance() const { return fetcher.has_path_reads() && !link.offloads_reads; }
    // Whether it knows of a transfer that it has to keep going.
    bool is_moving_payload() const
    {
        return link.offloads_reads ? fetcher.has_path_reads() && !fetcher.has_stream_ranges()
                                   : lender.has_taken_loans() || !fetcher.empty();
    }
    // Whether a new operation may have to wait its turn.
    bool has_queued() const { return (outbox.blocks() | load<std::uint64_t>(&blockers)) != 0; }
    // Whether an operation that has started has yet to complete.
    bool has_incomplete() const
    {
        return sender.has_incomplete() || initiator.has_incomplete() || !pending.direct.empty();
    }
    // Whether another may start. Replies to the peer cannot keep this endpoint's own work out.
    bool has_room() const
    {
        return outbox.blocks() < most_blocks || own_end <= outbox.released() ||
               (outbox.blocks() < path_window / sizeof(Outbox::Block) &&
                outbox.unsent() < most_blocks * sizeof(Outbox::Block) &&
                outbox.blocks_in_pool() < most_blocks_in_endpoint);
    }
    void set_path_window(std::size_t size)
    {
        path_window = static_cast<std::uint32_t>(std::min(size, largest_path_window));
    }
    // Whether all that is due is an ACK that nobody waits for, and that would cost a packet.
    bool owes_only_routine_ack() const
    {
        return ack.is_owed && !is_urgent && !link.is_lossless && outbox.unsent() == 0;
    }
    StreamPosition bytes_moved() const { return outbox.sent() + inbound.processed; }

    // Counts a message, or a write with completion data, that is about to be queued. What flow
    // control does not hold back goes even if the window is shut.
    void use_window()
    {
        if (window.left == 0 && window.next != 0) {
            outbox.append(bytes_of(FramePrefix{FrameType::window_request}));
            window.left = std::exchange(window.next, 0);
        }
        window.left -= window.left != 0 ? 1 : 0;
    }

    // As Outbox has it. On AMD's Zen 3, the kernel's copy is ten times slower if its destination is
    // under 32 bytes ahead of its source in a page. An idle socket starts filling a page at 0, so
    // that is just where a header would put a payload from page-aligned memory.
    void append_borrowing(Bytes header, const Cursor& body, const void* owner = nullptr)
    {
        if (link.copies_in_kernel && body.is_plain() && body.remaining() > 0) {
            const auto source = std::bit_cast<std::uintptr_t>(Cursor{body}.next(1).data());
            if ((outbox.unsent() + header.size() - source + 31) % 4_KiB < 63)
                outbox.append(bytes_of(PaddingFrame{}));
        }
        outbox.append_borrowing(header, body, owner);
    }

    std::uint64_t& count(Counter counter) const { return (*counters)[counter]; }

    // For people, as in "peer 3 (weft://...)".
    std::string label() const
    {
        return address == FI_ADDR_NOTAVAIL ? concat("peer ", name)
                                           : concat("peer ", address, " (", name, ")");
    }

    page::Peer for_page() const
    {
        page::Peer shown{address, {}, process_label};
        shown.name.assign(name);
        return shown;
    }

    PeerState state = PeerState::unconnected;
    LinkCounters* counters;
    fi_addr_t reported_as = FI_ADDR_NOTAVAIL; // what completions give as the sender
    // What a directed receive names to get its messages. The contexts of an endpoint have one.
    const Peer* origin = this;
    bool fails_receives = false; // that are directed at it
    bool is_stalled = false;     // These three are the ready list's.
    bool is_urgent = false;
    std::uint16_t futile_passes = 0;

    // Toward the peer.
    Outbox outbox;
    Blockers blockers;
    SendWindow window;
    StreamPosition own_end = 0;    // of the last operation that was queued
    StreamPosition copied_end = 0; // of the last that needs no buffer any more
    SenderState sender;
    InitiatorState initiator;
    PendingState pending;
    LenderState lender;

    // From the peer.
    Inbound inbound;
    ReceiverState receiver;
    AckState ack;
    TargetState target;
    FetcherState fetcher;
    AnswerBacklog answers;

    ClosingState closing;
    LinkTraits link;
    DirectPath* direct_path = nullptr; // These two are null unless the connection has one.
    BulkPath* bulk_path = nullptr;
    fi_addr_t address = FI_ADDR_NOTAVAIL;
    std::string name;
    std::string raw_address;       // for FI_SOURCE_ERR
    std::uint32_t path_window = 0; // as Connection::window() has it
    int error = 0;                 // with `cause`: why operations on it fail
    std::string cause;
    // How many PeerHolds and PendingOps name it. It must not be destroyed while any do.
    mutable std::atomic<unsigned> holds{0};
    page::Label process_label;
};

} // namespace weft
