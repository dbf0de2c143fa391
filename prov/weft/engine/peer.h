// All that the engine knows of one other endpoint.
#pragma once

#include <atomic>
#include <map>
#include <string>

#include "base/counters.h"
#include "base/error.h"
#include "engine/msg/windows.h"
#include "engine/pending_op.h"
#include "wire/direct_path.h"
#include "wire/link_traits.h"
#include "wire/outbox.h"

namespace weft {

enum class PeerState : std::uint8_t {
    unconnected, // sends are accepted and wait
    open,
    interrupted, // its connection broke; sends are accepted and wait for the next
    departed,    // said goodbye
    failed,      // died, or broke the protocol
};

// Where the parser stands in the peer's stream.
struct Inbound {
    enum class Phase : std::uint8_t { between_frames, header, body, ignoring };

    // Between frames, and with no entry held back. The short paths need both, in one test.
    bool is_plain() const { return load<std::uint16_t>(&phase) == 0; }

    Phase phase = Phase::between_frames;
    bool holds_completions = false; // as Peer::held_completions is not empty
    bool confirm_body = false;
    std::uint8_t header_filled = 0;
    std::uint64_t body_left = 0;
    StreamPosition processed = 0;
    StreamPosition report_at = UINT64_MAX; // when to let the peer release what it keeps
    Cursor* destination = nullptr;         // of the body
    Transfer* transfer = nullptr;          // that the body of a message or a chunk belongs to
    RmaOp* access = nullptr;               // that the body of a reply belongs to
    std::array<std::byte, largest_header> header{};
};

static_assert(offsetof(Inbound, holds_completions) == offsetof(Inbound, phase) + 1);

// An upper bound on the cost of the answers that an outbox still holds, with no record of each.
class ReplyBacklog {
public:
    // Returns the new bound.
    std::size_t add(std::size_t cost, const Outbox& outbox)
    {
        if (outbox.released() >= older_end_) {
            older_ = std::exchange(newer_, 0);
            older_end_ = outbox.end();
        }
        newer_ += cost;
        return older_ + newer_;
    }

private:
    std::size_t older_ = 0;
    StreamPosition older_end_ = 0;
    std::size_t newer_ = 0;
};

struct Peer : ListHook<>, ListHook<HeldBack>, ListHook<Creditor> {
    // About 1 MiB of copies, which is also the most that replay has to keep.
    static constexpr std::size_t most_blocks = 256;

    Peer(Pool<Outbox::Block>& blocks, LinkCounters& no_link)
        : ListHook<>{}, ListHook<HeldBack>{}, ListHook<Creditor>{}, counters(&no_link),
          outbox(blocks)
    {}

    bool has_ended() const { return state >= PeerState::departed; }
    bool has_undelivered() const
    {
        return outbox.unsent() > 0 || !offered.empty() || !held_back.empty() || !direct.empty();
    }
    // Whether a new operation may have to get in line.
    bool has_queued() const { return (outbox.blocks() | blockers) != 0; }
    // Whether an operation that has started has yet to complete.
    bool has_incomplete() const
    {
        return awaits_matches ||
               !(offered.empty() && streaming.empty() && awaiting_link.empty() &&
                 awaiting_peer.empty() && updates.empty() && fetches.empty() && direct.empty());
    }
    // Whether the payload of a message may yet be asked for by a receive that was waiting for it,
    // or has been and is not yet in the stream.
    bool has_payload_to_land() const { return offers_end > acknowledged || !streaming.empty(); }
    // Whether an operation that has been copied, and that nobody waits for, is not yet in the
    // stream.
    bool has_waiting_inject() const
    {
        bool has_one = false;
        for (const List<PendingOp>* line : {&held_back, &direct})
            line->for_each(
                [&](const PendingOp& one) { has_one |= (one.flags() & FI_INJECT) != 0; });
        return has_one;
    }

    // Whether the peer is known to have dealt with every operation that has gone into the stream.
    bool has_caught_up() const
    {
        return updates.empty() && fetches.empty() &&
               own_end <= std::max(outbox.released(), replied_end);
    }
    bool is_cut_off() const { return cut_off_at != UINT64_MAX; }
    // Whether another may start. Replies to the peer cannot keep this endpoint's own work out.
    bool has_room() const { return outbox.blocks() < most_blocks || own_end <= outbox.released(); }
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

    void query_matches()
    {
        outbox.append(bytes_of(FramePrefix{FrameType::match_query}));
        awaits_matches = true;
        said_closing = false; // That covered only what came before it.
    }

    std::uint64_t& count(Counter counter) const { return (*counters)[counter]; }

    // Throws if it has left more answers untaken than an honest peer can: its acknowledgements lag
    // by one window, and the backlog is estimated at up to twice its size.
    void charge_for_answer(std::size_t cost)
    {
        if (reply_backlog.add(cost, outbox) > 16 * reply_window)
            throw Error(FI_EIO, "it keeps asking for replies, and does not take them");
    }

    // For people, as in "peer 3 (weft://...)".
    std::string label() const
    {
        return address == FI_ADDR_NOTAVAIL ? concat("peer ", name)
                                           : concat("peer ", address, " (", name, ")");
    }

    PeerState state = PeerState::unconnected;
    LinkCounters* counters;
    fi_addr_t reported_as = FI_ADDR_NOTAVAIL; // what completions give as the sender
    // What a directed receive names to get its messages. The contexts of an endpoint have one.
    const Peer* origin = this;
    bool fails_receives = false; // that are directed at it

    // Toward the peer.
    Outbox outbox;
    List<PendingOp> held_back; // one that must wait, and all after it; owns them
    std::size_t held_back_count = 0;
    std::size_t held_back_fences = 0;
    std::size_t blockers = 0;   // those, and the long reads, so that the short paths need one test
    StreamPosition own_end = 0; // of the last operation that was queued
    SendWindow window;
    std::size_t credit = 0;
    List<Send> offered;
    List<Send> streaming;             // pulled, and being cut into chunks
    List<Send> awaiting_link;         // complete once they would outlive this process
    List<Send> awaiting_peer;         // complete once acknowledged
    Send* match_fence = nullptr;      // that has yet to complete
    bool awaits_matches = false;      // a match_query has no answer yet
    bool has_queried_matches = false; // for the access that is first in line
    StreamPosition untracked_end = 0; // of the last inject
    StreamPosition silent_end = 0;    // of the last other send that ended with no entry
    StreamPosition copied_end = 0;    // of the last operation that needs no buffer any more
    StreamPosition offers_end = 0;
    StreamPosition acknowledged = 0; // by its last status
    StreamPosition chunks_end = 0;
    List<RmaOp> updates; // complete once acknowledged
    std::size_t update_count = 0;
    List<RmaOp> fetches;          // complete once replied to
    std::size_t awaited_cost = 0; // of their replies
    std::size_t awaited_long_reads = 0;
    StreamPosition replied_end = 0; // of the last of them that has completed
    List<PendingOp> direct;         // on the direct path, and kept in case that fails; owns them
    bool said_closing = false;
    bool said_goodbye = false;              // or the process is exiting, and says no more
    StreamPosition cut_off_at = UINT64_MAX; // how far the stream has to get in that case
    bool has_stranded_injects = false;      // behind an operation that needs its buffer

    // From the peer.
    Inbound inbound;
    Allowance allowance;
    BacklogShare backlog;
    Arrival arrivals = 0;
    std::map<Arrival, HeldCompletion> held_completions; // the first waits for its payload
    std::size_t unmatched = 0;                          // of the application's messages
    std::size_t unmatched_before_query = 0;
    Arrival queried_at = 0;
    std::size_t unreported_grant = 0;
    bool owes_status = false;
    bool is_stream_whole = false;    // Its goodbye has come.
    bool may_answer_goodbye = false; // with a last status, since no frame was half sent
    StreamPosition status_end = 0;   // of the last that was queued
    std::size_t open_offers = 0;
    List<Transfer> transfers;
    RmaTargetOp* request = nullptr; // that is still coming in
    List<RmaTargetOp> long_reads;   // being cut into replies
    std::size_t long_read_count = 0;
    List<RmaTargetOp> lent_reads;   // whose replies borrow from regions until they are released
    StreamPosition replies_end = 0; // of the long ones
    ReplyBacklog reply_backlog;

    LinkTraits link;
    DirectPath* direct_path = nullptr; // if the connection has one
    fi_addr_t address = FI_ADDR_NOTAVAIL;
    std::string name;
    std::string raw_address; // for FI_SOURCE_ERR
    int error = 0;           // with `cause`: why operations on it fail
    std::string cause;
    bool is_settled = false; // it has ended, and all that was under way with it has failed
    // How many PeerHolds and PendingOp operations name it. It must not be destroyed while any do.
    mutable std::atomic<unsigned> holds{0};
};

} // namespace weft
