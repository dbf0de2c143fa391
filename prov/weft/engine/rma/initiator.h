// The initiating half of RMA and atomics: starts requests so that a peer carries them out in order,
// and completes each when the peer has done so.
#pragma once

#include "base/id_table.h"
#include "engine/bulk/fetcher.h"
#include "engine/reporter.h"
#include "wire/frame_writer.h"

namespace weft {

class Initiator {
public:
    Initiator(ReadyList& ready_list, Lender& lender, Fetcher& fetcher)
        : ready_list_(ready_list), lender_(lender), fetcher_(fetcher)
    {}

    void report_to(Reporter reporter) { reporter_ = reporter; }
    // For one request.
    void reserve()
    {
        ids_.reserve_one();
        ops_.reserve(1);
    }

    // For a request to an open peer that fits the link's own memory. Returns false, having done
    // nothing, if it needs start(). It saves 1,400 instructions.
    template <FrameWriter Writer>
    [[gnu::always_inline]] bool try_start_inline(Peer& peer, Writer writer,
                                                 const RmaRequest& request)
    {
        const std::size_t size = request_size + request.source.size + request.compare.size;
        if (size > Writer::largest || request.ranges.size() != 1 || request.remote_layout ||
            (has_data(request) && peer.window.left == 0) || (request.flags & FI_FENCE) ||
            peer.has_queued() || must_wait(peer, request) || !is_within_window(peer, request) ||
            !ops_.has_free() || !ids_.has_free())
            return false;
        std::byte* to = writer.reserve(size);
        if (!to)
            return false;

        with_frame(request, request.ranges.front(), ids_.next_id(),
                   [&]<class Frame>(const Frame& frame) { new (to) Frame{frame}; });
        copy_pieces(writer, copy_pieces(writer, to + request_size, request.source),
                    request.compare);
        writer.commit(size);
        peer.outbox.bypass(size);
        peer.window.left -= has_data(request) ? 1 : 0;
        track(peer, request);
        return true;
    }

    // At the target, a request would overtake a payload that is lent, and a short fetch a long
    // read. Long writes keep their order among themselves.
    static bool must_wait(const Peer& peer, const RmaRequest& request)
    {
        return peer.has_payload_to_land() ||
               (peer.blockers.long_writes > 0 && !is_long_write(peer, request)) ||
               ((request.flags & FI_READ) && peer.blockers.long_reads > 0 &&
                !is_long_read(request.flags, request.size()));
    }
    static bool has_room(const Peer& peer, const RmaRequest& request)
    {
        return peer.has_room() && is_within_window(peer, request) &&
               (!has_data(request) || peer.window.is_open());
    }
    // For a peer that has not ended, and has room.
    void start(Peer& peer, const RmaRequest& request);
    // `op` is an RmaRequest or an RmaOp.
    void fail(Peer& peer, const auto& op, int error, std::string_view cause) const
    {
        reporter_.fail_toward(peer, entry_for(op.context, op.flags), op.flags, error, cause);
    }

    // For one that has gone by the peer's direct path.
    void succeed(Peer& peer, const RmaRequest& request) const;

    // ---- What peers send. Each throws an Error if the peer breaks the protocol.

    // The short path: the whole of a small result, for a buffer of one piece. Returns false, having
    // done nothing, if it needs on_reply(). It saves 330 instructions.
    [[gnu::always_inline]] bool try_complete(const Peer& peer, std::uint32_t id, Bytes result)
    {
        RmaOp* op = ids_.find(id);
        if (!op || &op->peer != &peer || result.size() != op->size ||
            result.size() - 1 >= small_copy_max || op->unfilled.remaining() != result.size() ||
            op->local.first_piece().size() != result.size())
            return false;
        copy_small(op->local.first_piece().data(), result.data(), result.size());
        reporter_.succeed(entry_for(op->context, op->flags), op->flags, result.size());
        destroy(*op);
        return true;
    }

    // Says where the frame's body goes. Then on_replied() follows the last byte of that.
    RmaOp& on_reply(Peer& peer, const ReplyFrame& frame);
    void on_replied(RmaOp& op) { complete(op); }
    void on_long_reply(Peer& peer, const LongReplyFrame& frame);
    void on_denial(Peer& peer, const DenialFrame& frame);
    void on_acknowledged(Peer& peer, StreamPosition position);

    static void on_connected(Peer& peer);
    // Fails everything that is under way with the peer, with its error and cause.
    void on_lost(Peer& peer);

    std::size_t records_in_use() const { return ops_.in_use(); }

private:
    // It then makes an entry at the target, and so counts as a message for flow control.
    static bool has_data(const RmaRequest& request) { return request.flags & FI_REMOTE_CQ_DATA; }

    static bool is_long_write(const Peer& peer, const RmaRequest& request)
    {
        return (request.flags & (FI_RMA | FI_INJECT)) == FI_RMA &&
               request.source.size > peer.link.push_max;
    }

    static bool is_within_window(const Peer& peer, const RmaRequest& request)
    {
        return request.flags & FI_READ
                   ? peer.initiator.reply_cost_ + reply_cost(request.flags, request.size()) <=
                         reply_window
                   : peer.initiator.update_count_ < most_updates;
    }

    static fi_cq_tagged_entry entry_for(void* context, std::uint64_t flags)
    {
        return {context, flags & rma_kinds, 0, nullptr, 0, 0};
    }

    static void count(Peer& peer, std::uint64_t flags, std::uint64_t size)
    {
        const Counter rma_kind = flags & FI_READ ? Counter::rma_reads : Counter::rma_writes;
        peer.count(flags & FI_ATOMIC ? Counter::atomics : rma_kind) += 1;
        peer.count(Counter::rma_bytes) += size;
    }

    // For the request that has just been written. Needs a free record and a free id.
    [[gnu::always_inline]] RmaOp& track(Peer& peer, const RmaRequest& request)
    {
        RmaOp& op = ops_.make_from_free(peer, request);
        op.id = ids_.add_to_free(op);
        op.end = peer.outbox.end();
        if (request.flags & FI_READ) {
            op.unfilled = Cursor{op.local.view()};
            peer.initiator.reply_cost_ += reply_cost(request.flags, request.size());
            if (is_long_read(request.flags, request.size()))
                ++peer.blockers.long_reads;
            peer.initiator.awaiting_reply_.push_back(op);
        } else {
            ++peer.initiator.update_count_;
            peer.initiator.awaiting_ack_.push_back(op);
        }
        ready_list_.awaited().include(peer);
        count(peer, op.flags, op.size);
        return op;
    }

    [[gnu::always_inline]] void destroy(RmaOp& op)
    {
        if (op.awaits_reply()) {
            op.peer.initiator.replied_end_ = op.end;
            op.peer.initiator.reply_cost_ -= reply_cost(op.flags, op.size);
            if (is_long_read(op.flags, op.size))
                --op.peer.blockers.long_reads;
        } else {
            --op.peer.initiator.update_count_;
        }
        ids_.remove(op.id);
        List<RmaOp>::remove(op);
        ops_.destroy(op);
    }

    void start_long_write(Peer& peer, const RmaRequest& request);
    RmaOp& find(const Peer& peer, std::uint32_t id) const;
    void complete(RmaOp& op);

    Reporter reporter_;
    ReadyList& ready_list_;
    Lender& lender_;
    Fetcher& fetcher_;
    Pool<RmaOp> ops_;
    IdTable<RmaOp> ids_;
};

} // namespace weft
