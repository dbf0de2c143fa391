// The sending half of the engine: turns sends into frames, and completes them. A message goes
// eagerly (sender.cc) if it is short and has credit, or else by rendezvous (sender_rendezvous.cc).
#pragma once

#include "engine/bulk/lender.h"
#include "engine/reporter.h"
#include "wire/frame_writer.h"

namespace weft {

class Sender {
public:
    Sender(ReadyList& ready_list, Lender& lender) : ready_list_(ready_list), lender_(lender) {}

    void report_to(Reporter reporter) { reporter_ = reporter; }

    // For a send to an open peer that is over as soon as it is written. Returns false, having done
    // nothing, if the send needs more than that. The short path is not for sends that are counted.
    // It saves 1,300 instructions.
    template <MessageWriter Writer>
    [[gnu::always_inline]] bool try_send_inline(Peer& peer, Writer writer,
                                                const SendRequest& request)
    {
        constexpr std::size_t largest = Writer::largest - sizeof(MessageFrame);
        const std::size_t size = request.payload.size;
        constexpr bool is_short_path = largest <= credit_free_max;
        const bool needs_credit = !is_short_path && size > credit_free_max;
        const bool reports = request.flags & FI_COMPLETION;
        if (size > largest || peer.has_queued() || may_wait(request.flags) ||
            (needs_credit && size > peer.sender.credit) ||
            (reports && !reporter_.queue().has_room()))
            return false;
        // Taken first and given back, which is two instructions shorter than looking first.
        std::byte* to = --peer.window.left >= 0 ? writer.reserve_payload(size) : nullptr;
        if (!to) [[unlikely]] {
            peer.window.give_back();
            return false;
        }

        copy_pieces(writer, to, request.payload);
        writer.commit_message(message_frame(request, 0), size);

        peer.outbox.bypass(sizeof(MessageFrame) + size);
        if (needs_credit)
            peer.sender.credit -= size;
        if (is_silent(request.flags))
            peer.sender.silent_end_ = peer.outbox.end();
        count_message(peer, size);
        if constexpr (!is_short_path)
            report_success(request.context, request.flags, size);
        else if (reports)
            reporter_.queue().push_into_room(entry_for(request.context, request.flags),
                                             FI_ADDR_NOTAVAIL);
        return true;
    }

    static bool has_room(const Peer& peer, const SendRequest& request)
    {
        return peer.has_room() && peer.window.is_open() &&
               !awaits_credit(peer, request.payload.size);
    }
    // For a peer that has not ended. It is up to the caller to ask for room.
    void start(Peer& peer, const SendRequest& request);
    // For a link that takes each message whole, and keeps no stream. `write` is given the frame,
    // and returns 0 or an errno value. So does this, having reported a success.
    int send_datagram(Peer& peer, const SendRequest& request, auto write)
    {
        reporter_.queue().make_room();
        if (const int error = write(message_frame(request, 0)))
            return error;
        count_message(peer, request.payload.size);
        report_success(request.context, request.flags, request.payload.size);
        return 0;
    }
    // `send` is a SendRequest or a Send.
    void fail(Peer& peer, const auto& send, int error, std::string_view cause) const
    {
        reporter_.fail_toward(peer, entry_for(send.context, send.flags), send.flags, error, cause);
    }

    static void query_matches(Peer& peer);

    void on_connected(Peer& peer);
    void on_ack(Peer& peer, const AckFrame& ack);
    static void on_window_update(Peer& peer, std::uint64_t batch);
    void on_credit_recall(Peer& peer, std::uint64_t keep);
    void on_matched(Peer& peer);
    void on_sent(Peer& peer, std::size_t size);
    void on_transmitted(Peer& peer, StreamPosition position)
    {
        complete_through(peer.sender.awaiting_link_, position);
    }
    // Fails every send to the peer, with its error and cause.
    void on_lost(Peer& peer);

    // Whether some send cannot leave without further progress.
    bool has_rendezvous() const { return rendezvous_count_ > 0; }
    std::size_t rendezvous_count() const { return rendezvous_count_; }
    std::size_t records_in_use() const { return sends_.in_use(); }

private:
    static constexpr std::uint64_t confirmed_levels = FI_TRANSMIT_COMPLETE | FI_DELIVERY_COMPLETE;

    // On a long path, the ACKs of what is on its way bring credit sooner than a rendezvous would
    // end.
    static bool awaits_credit(const Peer& peer, std::size_t size)
    {
        return size > peer.sender.credit && peer.path_window > GrantedCredit::largest_near_window &&
               size > credit_free_max && size <= peer.link.eager_max &&
               peer.own_end > peer.outbox.released() + GrantedCredit::largest_near_window / 2 &&
               !peer.lender.has_taken_loans();
    }

    // Nobody hears of the success of these two kinds.
    static bool is_inject(std::uint64_t flags)
    {
        return (flags & (FI_INJECT | FI_COMPLETION | op_flag::slow_report)) == FI_INJECT;
    }
    [[gnu::always_inline]] static bool is_silent(std::uint64_t flags)
    {
        // A wrapper may only be there for its buffer.
        return (flags & (FI_INJECT | FI_COMPLETION | op_flag::has_counter | FI_COLLECTIVE)) == 0;
    }

    // A level means nothing to a send that nobody hears the end of.
    static bool asks_for(std::uint64_t flags, std::uint64_t levels)
    {
        return (flags & levels) && (flags & (FI_COMPLETION | op_flag::slow_report));
    }

    static bool waits_for_peer(std::uint64_t flags)
    {
        return asks_for(flags, confirmed_levels | FI_MATCH_COMPLETE);
    }

    [[gnu::always_inline]] static bool may_wait(std::uint64_t flags)
    {
        constexpr std::uint64_t conditions = FI_FENCE | FI_TRIGGER;
        return (flags & (conditions | confirmed_levels | FI_MATCH_COMPLETE)) &&
               ((flags & conditions) || waits_for_peer(flags));
    }

    static std::uint8_t envelope_flags(std::uint64_t flags)
    {
        return (flags & FI_TAGGED ? frame_flag::tagged : 0) |
               (flags & FI_REMOTE_CQ_DATA ? frame_flag::has_data : 0) |
               (flags & FI_COLLECTIVE ? frame_flag::collective : 0);
    }

    static MessageFrame message_frame(const SendRequest& request, unsigned more_flags)
    {
        const unsigned flags = envelope_flags(request.flags) | more_flags;
        return {prefix_for(FrameType::message, request.payload.size, flags), request.tag,
                request.data};
    }

    static void count_message(Peer& peer, std::size_t size)
    {
        peer.count(Counter::messages_sent) += 1;
        peer.count(Counter::bytes_sent) += size;
    }

    static fi_cq_tagged_entry entry_for(void* context, std::uint64_t flags)
    {
        return {context, FI_SEND | (flags & message_kinds), 0, nullptr, 0, 0};
    }

    void report_success(void* context, std::uint64_t flags, std::size_t size) const
    {
        reporter_.succeed(entry_for(context, flags), flags, size);
    }

    bool should_copy_late(const Peer& peer, std::size_t size) const;
    void send_eagerly(Peer& peer, const SendRequest& request, bool has_credit);
    void send_rts(Peer& peer, const SendRequest& request);
    void on_loan_event(Send& send, Loan::Event event);
    void await(Send& send, bool wants_ack);
    void complete(Send& send);
    void destroy(Send& send);
    void complete_through(List<Send>& sends, StreamPosition position);

    Reporter reporter_;
    ReadyList& ready_list_;
    Lender& lender_;
    Pool<Send> sends_;
    std::size_t rendezvous_count_ = 0;
};

} // namespace weft
