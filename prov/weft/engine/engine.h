// One endpoint's protocol, as a state machine with no I/O and no clock.
//
// Bytes and news of connections go in through on_*(). What is to be sent comes out in the outboxes
// of the peers on the ready list: call stage(), hand the outbox to the link, and report with
// on_sent(). engine_parser.cc reads frames, and the dispatcher starts operations. Both hand on to
// msg/ for messages or to rma/ for RMA and atomics, and those leave long payloads to bulk/.
//
// A short path beside a general one is named try_*(), and its comment has what it saves by
// callgrind's count.
#pragma once

#include <optional>

#include "engine/dispatcher.h"
#include "engine/msg/receiver.h"
#include "engine/ready_list.h"
#include "engine/rma/target_short_path.h"

namespace weft {

class Engine {
public:
    // Engines that are under one lock may share a ready list. It must outlive them.
    Engine(ReadyList& ready_list, std::size_t unexpected_max, std::uint64_t seed,
           const std::optional<Backlog::Limits>& limits = {});

    // Either queue may be null, if the endpoint starts nothing in that direction.
    void report_to(Completions* transmit, Completions* receive, const CounterSet& counters = {});

    // For what the application has started.
    Reporter outgoing_reporter() const { return outgoing_; }
    // Until close().
    void serve(CollectiveLayer* collectives);

    Dispatcher& dispatcher() { return dispatcher_; }
    Sender& sender() { return sender_; }
    Receiver& receiver() { return receiver_; }
    Initiator& initiator() { return initiator_; }
    Target& target() { return target_; }
    std::size_t bulk_records_in_use() const
    {
        return lender_.records_in_use() + fetcher_.records_in_use();
    }
    ReadyList& ready_list() { return ready_list_; }

    // A triggered operation, when its time has come or will now never come. If either throws,
    // the operation is still the caller's.
    void start(std::unique_ptr<PendingOp>& operation);
    void cancel(const PendingOp& operation);

    // Whether something that has been accepted, or asked for by a peer, has yet to reach an outbox.
    bool has_deferred_output() const
    {
        return lender_.may_be_needed() || dispatcher_.has_waiting() ||
               (collectives_ && collectives_->has_work());
    }
    // Whether more of some operation is sure to come in.
    bool expects_input() const
    {
        return receiver_.has_incoming() || dispatcher_.has_direct_accesses() ||
               initiator_.records_in_use() + target_.records_in_use() + lender_.records_in_use() >
                   0 ||
               (collectives_ && collectives_->expects_input());
    }

    // What a new Peer is made from. Peers belong to the caller, who must abandon() each before
    // destroying it, and destroy it before the engine.
    Pool<Outbox::Block>& outbox_blocks() { return outbox_blocks_; }
    LinkCounters& no_link() { return no_link_; }

    void on_connected(Peer& peer, const LinkTraits& link, LinkCounters& counters);
    // Fails what waited for a connection. The peer can be tried again.
    void on_unreachable(Peer& peer, std::string_view cause);

    // For an interrupted peer that has processed this endpoint's stream up to `position`, and will
    // read no more from the old connection. Throws, having changed nothing, if that cannot be true.
    void on_resumed(Peer& peer, const LinkTraits& link, LinkCounters& counters,
                    StreamPosition position);
    static void check_resumable(const Peer& peer, StreamPosition position);
    // Fails all that is aimed at the peer, unless this endpoint had already taken its leave.
    void on_dead(Peer& peer, int error, std::string_view cause);

    // For a peer whose fate is known through another of its contexts.
    void end_like(Peer& peer, const Peer& other)
    {
        end(peer, other.state, other.error, other.cause);
    }

    // For one that has departed, and whose directed receives have waited long enough.
    void fail_receives(Peer& peer);

    // For a peer that has ended. Finishes what a lack of memory cut short.
    void settle(Peer& peer);

    // What a link reports, through worker/peer_sink.h. A lost connection interrupts the peer, but
    // nothing was kept to replay on a lossless link, so there it means death.
    void on_bytes(Peer& peer, Bytes bytes);
    BufferView destination(Peer& peer, std::span<iovec, iov_limit> storage,
                           std::size_t most = SIZE_MAX) const;
    void on_placed(Peer& peer, std::size_t size);
    void on_disconnected(Peer& peer, std::string_view cause);
    void on_violation(Peer& peer, std::string_view cause);

    // As two calls of on_bytes(), and 600 instructions shorter for a message that is awaited.
    void on_bytes(Peer& peer, Bytes head, Bytes body);
    // In place of on_bytes(), on a lossless link: completes a receive straight into `entries`.
    // Returns false, having done nothing, unless the bytes are one small message that is awaited.
    // It saves 340 instructions.
    template <Search search>
    bool try_take_small(Peer& peer, Bytes bytes, EntrySink auto& entries);
    // The same for a message of any size, as its header and its payload. It saves as many.
    bool try_take_split(Peer& peer, Bytes head, Bytes body, EntrySink auto& entries);
    // The same for a message of a collective.
    bool try_take_collective(Peer& peer, const std::byte* head, Bytes payload);

    // What has been thrown while dealing with the peer's input ends the peer.
    void on_exception(Peer& peer, const std::exception& error);

    // For the oldest operation on the peer's direct path.
    void on_direct_access_done(Peer& peer);

    // For a read on its bulk path, and for a loan that this could not end at once.
    void on_range_read(Peer& peer, RangeRead& read, bool has_succeeded);
    void on_loan_released(Peer& peer, LoanId loan);

    // In place of on_bytes(), for a link that lends out its memory: carries out a request and
    // replies there. Returns false, having done nothing, if the bytes need on_bytes().
    template <FrameWriter Writer>
    [[gnu::noinline, gnu::flatten]] bool try_serve(Peer& peer, Writer writer, Bytes bytes)
    {
        try {
            if (peer.inbound.phase != Inbound::Phase::between_frames ||
                !target_.try_serve(peer, std::move(writer), bytes))
                return false;
            peer.inbound.processed += bytes.size();
        } catch (const std::exception& error) {
            on_exception(peer, error);
        }
        return true;
    }

    static bool may_be_one_sided(Bytes bytes)
    {
        return !bytes.empty() && load<FrameType>(bytes.data()) >= FrameType::write;
    }
    // What try_serve() needs.
    static bool may_be_request(Bytes bytes)
    {
        return bytes.size() >= request_size && may_be_one_sided(bytes);
    }

    // Before stage(), spares an ACK the outbox and 700 instructions. Returns whether it wrote one.
    template <FrameWriter Writer>
    bool try_write_ack(Peer& peer, Writer writer)
    {
        if (!peer.ack.is_owed || peer.closing.is_output_closed || peer.outbox.blocks() != 0)
            return false;
        std::byte* to = writer.reserve(sizeof(AckFrame));
        if (!to)
            return false;
        new (to) AckFrame{ack_for(peer)};
        writer.commit(sizeof(AckFrame));
        peer.outbox.bypass(sizeof(AckFrame));
        on_ack_written(peer);
        return true;
    }

    static AckFrame ack_for(const Peer& peer)
    {
        return {{FrameType::ack}, peer.inbound.processed, peer.ack.grant};
    }

    // Writes what is due into an open peer's outbox.
    void stage(Peer& peer);
    void on_sent(Peer& peer, std::size_t size) { sender_.on_sent(peer, size); }
    // For a link that can lose bytes: the stream up to there would now outlive this process.
    void on_transmitted(Peer& peer, StreamPosition position)
    {
        sender_.on_transmitted(peer, position);
    }

    // While this is on, peers on the ready list are asked to answer every RTS at once.
    void set_hurrying(bool is_hurrying) { is_hurrying_ = is_hurrying; }

    // Ends all completions, all receiving and all access to regions. What has been accepted goes
    // on: each peer that is then given to take_leave() gets what it is owed, and a goodbye.
    void close();
    void take_leave(Peer& peer);
    static constexpr std::size_t goodbye_size = sizeof(AckFrame) + sizeof(FramePrefix);
    // For a process that exits without closing, and whose buffers may be gone. From its next
    // stage() on, each peer gets only what has been copied for it, and its input is dropped.
    void begin_exit() { is_exiting_ = true; }
    void on_exit(Peer& peer) { halt_bulk_path(peer); }
    bool is_exiting() const { return is_exiting_; }
    // Drops whatever is under way with the peer. Only after close().
    void abandon(Peer& peer);

private:
    // In engine_parser.cc and engine_short_path.h.
    template <std::size_t longest, Search search>
    bool try_deliver(Peer& peer, const std::byte* head, Bytes body, EntrySink auto& entries);
    void take_input(Peer& peer, auto take);
    bool try_take_answer(Peer& peer, Bytes frame);
    void parse_or_fail(Peer& peer, Bytes bytes);
    void parse(Peer& peer, Bytes bytes);
    std::size_t take_whole_message(Peer& peer, Bytes bytes);
    void on_whole_message(Peer& peer, const MessageFrame& frame, Bytes payload);
    std::size_t take_header(Peer& peer, Bytes bytes);
    void on_header(Peer& peer);
    void on_body(Peer& peer, std::size_t size);
    void on_ack(Peer& peer, const AckFrame& ack);

    static void on_ack_written(Peer& peer);
    void write_ack(Peer& peer);
    void halt_bulk_path(Peer& peer);
    void advance_bulk(Peer& peer);
    void write_farewell(Peer& peer);
    void stage_at_exit(Peer& peer);
    void fail_operations(Peer& peer);
    void end(Peer& peer, PeerState state, int error, std::string_view cause);

    ReadyList& ready_list_;
    Lender lender_{ready_list_};
    Fetcher fetcher_{ready_list_, lender_};
    Sender sender_{ready_list_, lender_};
    Receiver receiver_;
    Initiator initiator_{ready_list_, lender_, fetcher_};
    Target target_{ready_list_, lender_, fetcher_};
    Dispatcher dispatcher_{ready_list_, sender_, initiator_};
    CounterSet counters_;
    Reporter outgoing_;
    CollectiveLayer* collectives_ = nullptr;
    Pool<Outbox::Block> outbox_blocks_;
    bool is_closed_ = false;
    bool is_hurrying_ = false;
    bool is_exiting_ = false;
    // Given back when memory runs out, so that this can be reported.
    std::unique_ptr<std::byte[]> last_reserve_ =
        std::make_unique_for_overwrite<std::byte[]>(64_KiB);
    LinkCounters no_link_{};
    Completions unread_; // stands in where there is no queue to report to
};

} // namespace weft
