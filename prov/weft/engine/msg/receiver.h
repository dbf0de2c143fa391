// The receiving half of the engine: brings messages and receives together, and moves the payload.
// receiver.cc has matching and eager messages, and receiver_rendezvous.cc has those that are lent.
#pragma once

#include <functional>
#include <optional>
#include <unordered_set>

#include "engine/bulk/fetcher.h"
#include "engine/collective_layer.h"
#include "engine/msg/backlog.h"
#include "engine/msg/budget.h"
#include "engine/msg/matcher.h"
#include "engine/msg/spare_storage.h"
#include "engine/reporter.h"

namespace weft {

// What the application has been doing since the backlog was last reviewed.
struct Activity {
    bool is_polling = false; // or sleeping on a queue or a counter
    // For something that is no receive here: a send, a peer's write, or another endpoint.
    bool may_wait_otherwise = false;
    bool has_automatic_progress = false;
};

class Receiver : NonMovable {
public:
    Receiver(ReadyList& ready_list, Fetcher& fetcher, std::size_t unexpected_max,
             const Backlog::Limits& limits, std::uint64_t seed);
    ~Receiver();

    void report_to(Reporter reporter) { reporter_ = reporter; }
    Completions& completions() const { return reporter_.queue(); }

    // From now on messages meet the receives that are posted to `other`, which complete here, with
    // `added_flags`. Both receivers need one lock.
    void share_queue_of(Receiver& other, std::uint64_t added_flags);
    // Takes its messages out of that queue. No peer may be filling one of its receives.
    void stop_sharing();

    // ---- For the collectives, whose receives name a peer and fail however that ends.

    void serve(CollectiveLayer* collectives) { collectives_ = collectives; }
    // Cancels its receives, and drops its messages, that have such a tag.
    void purge(const std::function<bool(std::uint64_t tag)>& is_void);
    void on_unreachable(Peer& peer);
    // Its short paths, as try_post() for an open peer and as try_deliver(), save 130 and 290
    // instructions.
    [[gnu::always_inline]] bool try_post_collective(const ReceiveRequest& request)
    {
        if (!collective_matcher_.messages().empty() || !queue_->receives.has_free())
            return false;
        collective_matcher_.add(queue_->receives.make_from_free(request));
        return true;
    }
    [[gnu::always_inline]] bool try_deliver_collective(Peer& peer, const MessageFrame& frame,
                                                       Bytes payload)
    {
        const Envelope envelope{&peer, frame.tag, frame.data, payload.size(), FI_COLLECTIVE, &peer};
        Receive* receive = collective_matcher_.find_receive(envelope);
        if (!receive || !receive->context ||
            payload.size() > receive->buffer.first_piece().size() || !try_use_credit(peer, payload))
            return false;

        auto& handler = *static_cast<CompletionHandler*>(receive->context);
        copy_bytes(receive->buffer.first_piece().data(), payload.data(), count(envelope).size);
        collective_matcher_.remove(*receive);
        queue_->receives.destroy(*receive);
        handler.on_outcome(
            {&handler, FI_RECV | FI_COLLECTIVE, payload.size(), nullptr, frame.data, frame.tag},
            nullptr);
        return true;
    }

    // ---- What the application asks for.

    void post(const ReceiveRequest& request);

    // The short path: a receive that only has to wait. Returns false, having done nothing, if it
    // needs post(). It saves 200 instructions.
    [[gnu::always_inline]] bool try_post(const ReceiveRequest& request)
    {
        Matcher& matcher = own_queue_.matcher_for(request.flags);
        if (!matcher.messages().empty() || !own_queue_.receives.has_free() ||
            names_failed_peer(request.pattern))
            return false;
        matcher.add(own_queue_.receives.make_from_free(request));
        return true;
    }

    // The buffer, of one piece, is released when less than `least_room` is left.
    void post_multiple(const ReceiveRequest& request, std::size_t least_room);
    // These two honour FI_DISCARD, and peek FI_CLAIM. They return 0 or -FI_EINVAL.
    int peek(const ReceiveRequest& request);
    int claim(const ReceiveRequest& request);
    void cancel(const void* context);
    // Reports one that was never posted as cancelled.
    void cancel(const ReceiveRequest& request)
    {
        withdraw(queue_->receives.make(request), FI_ECANCELED);
    }
    // Cancels what is posted, unless the queue is another's.
    void cancel_all();
    // Cancels the receives that the peer is filling. The rest of their payload is dropped.
    void cancel_incoming(Peer& peer);
    // Drops the rest of that payload too, but leaves those receives to end with their messages.
    void forget_buffers(Peer& peer);
    // Lets go of the application's buffers, and declines every RTS from now on.
    void close();

    // ---- What peers send. Each throws an Error if the peer breaks the protocol.

    // The short path: a message that fits a waiting receive. Returns false, having done nothing, if
    // it needs on_message(). The payload is at most `longest`, `entries` has room, and the peer
    // holds no completions. It saves over 200 instructions.
    template <std::size_t longest, Search search = Search::all>
    [[gnu::always_inline]] bool try_deliver(Peer& peer, const MessageFrame& frame, Bytes payload,
                                            EntrySink auto& entries)
    {
        const Envelope envelope = envelope_of(peer, frame, payload.size());
        Matcher& matcher = own_queue_.matcher_for(envelope.flags);
        Receive* receive = matcher.find_receive<search>(envelope);
        if (!receive || !is_plain(*receive, payload.size()) ||
            (longest > credit_free_max && !try_use_credit(peer, payload)))
            return false;

        entries.push_into_room(
            entry_for(receive->context, receive->buffer.first_piece().data(), envelope),
            peer.reported_as);
        count(envelope);
        constexpr auto copy = longest > small_copy_max ? copy_bytes : copy_small;
        copy(receive->buffer.first_piece().data(), payload.data(), payload.size());
        matcher.remove<search>(*receive);
        own_queue_.receives.destroy(*receive);
        return true;
    }

    // Returns false if it had to be dropped.
    bool on_datagram(Peer& peer, const MessageFrame& frame, Bytes payload);
    // These two say where the frame's body goes. Then on_arrived() tells how much has gone there.
    // The second gives null if there is no body, or if the fetcher takes it.
    IncomingPayload& on_message(Peer& peer, const MessageFrame& frame);
    IncomingPayload* on_rts(Peer& peer, const RtsFrame& frame);
    void on_arrived(IncomingPayload& incoming, std::size_t size);

    void on_closing(Peer& peer);
    void on_match_query(Peer& peer);
    void on_window_request(Peer& peer) { backlog_.on_request(peer, completions()); }
    void on_credit_return(Peer& peer, std::uint64_t credit) { budget_.on_returned(peer, credit); }
    void on_connected(Peer& peer) { budget_.on_connected(peer); }
    // Fails what the peer left unfinished and, if it failed, the receives directed at it.
    void on_ended(Peer& peer);

    // Lets senders that are held back go on, if there is room or the application needs them to.
    void review_backlog(const Activity& activity);
    Backlog& backlog() { return backlog_; }

    // Also for the messages that it has sent already.
    void set_origin(Peer& peer, const Peer& origin);

    // Those that a message or a posted receive still names.
    std::unordered_set<const Peer*> peers_in_use();

    // For listing what waits.
    std::array<const Matcher*, 3> matchers() const
    {
        return {&queue_->tagged, &queue_->untagged, &collective_matcher_};
    }
    bool has_incoming() const { return incoming_.in_use() > 0; }
    std::size_t receive_count() const { return queue_->receives.in_use(); }
    std::uint64_t missed_peeks() const { return queue_->missed_peeks.count; }
    std::size_t unexpected_count() const { return messages_.in_use(); }
    const Budget& budget() const { return budget_; }
    std::size_t records_in_use() const
    {
        return receive_count() + messages_.in_use() + incoming_.in_use();
    }

private:
    Matcher& matcher_for(std::uint64_t flags)
    {
        return flags & FI_COLLECTIVE ? collective_matcher_ : queue_->matcher_for(flags);
    }
    Receive* find_receive(const Envelope& envelope);
    Receive* find_collective_receive(const Envelope& envelope);

    // Counts and numbers a message that takes the general path.
    static Envelope admit(Peer& peer, const auto& frame, std::uint64_t size)
    {
        Envelope envelope = frame.prefix.flags & frame_flag::collective
                                ? Envelope{&peer, frame.tag, frame.data, size, FI_COLLECTIVE, &peer}
                                : envelope_of(peer, frame, size);
        envelope.number = ++peer.receiver.last_number_;
        return frame.prefix.flags & frame_flag::uncounted ? envelope : count(envelope);
    }

    // Of one of the application's messages.
    static Envelope envelope_of(Peer& peer, const auto& frame, std::uint64_t size)
    {
        static_assert(frame_flag::tagged == 1 && frame_flag::has_data == 2);
        static constexpr std::array<std::uint64_t, 4> flags{
            FI_MSG, FI_TAGGED, FI_MSG | FI_REMOTE_CQ_DATA, FI_TAGGED | FI_REMOTE_CQ_DATA};
        return {&peer,      frame.tag, frame.data, size, flags[frame.prefix.flags % flags.size()],
                peer.origin};
    }

    static const Envelope& count(const Envelope& envelope)
    {
        envelope.source->count(Counter::messages_received) += 1;
        envelope.source->count(Counter::bytes_received) += envelope.size;
        return envelope;
    }

    // For a payload that goes straight to its receive.
    [[gnu::always_inline]] bool try_use_credit(Peer& peer, Bytes payload)
    {
        if (payload.size() <= credit_free_max)
            return true;
        if (payload.size() > peer.receiver.credit.remaining)
            return false;
        budget_.use_credit(peer, payload.size(), false);
        return true;
    }

    static bool names_failed_peer(const Pattern& pattern)
    {
        return pattern.source && pattern.source->fails_receives;
    }

    static bool is_plain(const Receive& receive, std::size_t size)
    {
        return (receive.flags & (FI_COMPLETION | FI_MULTI_RECV | FI_SOURCE_ERR |
                                 op_flag::slow_report)) == FI_COMPLETION &&
               size <= receive.buffer.first_piece().size();
    }

    static fi_cq_tagged_entry entry_for(void* context, void* buffer, const Envelope& envelope)
    {
        return {context,     FI_RECV | envelope.flags, envelope.size, buffer, envelope.data,
                envelope.tag};
    }

    // Ends the copies to a device. Its report tells if one has failed.
    static void land(const Receive& receive)
    {
        if (const ContextWrapper* wrapper = wrapper_of(receive.context, receive.flags))
            wrapper->flush();
    }

    // Its own, in a queue that may hold others' too.
    void for_each_message(auto visit)
    {
        queue_->for_each_message([&](Message& message) {
            if (&message.holder == this)
                visit(message);
        });
        collective_matcher_.messages().for_each(visit);
    }

    void wait(Receive& receive);
    Receive& take_posted(Receive& posted, std::uint64_t size);
    void withdraw_posted(Receive& posted, int error);
    void deliver(Receive& receive, const Envelope& envelope, const std::byte* payload);
    IncomingPayload& start(IncomingPayload& incoming);
    void stop_landing(IncomingPayload& incoming);
    void end_incoming(IncomingPayload& incoming, Message::Payload outcome);

    // Unexpected messages.
    Message& hold(Message& message);
    IncomingPayload& store(Message& message, std::size_t size);
    bool try_allocate_storage(Message& message, std::size_t size);
    void take_unexpected(Message& message, Receive& receive);
    void take(Message& message, Receive& receive);
    void destroy(Message& message);
    void return_memory() noexcept;

    // In receiver_rendezvous.cc.
    bool on_offered(Message& message);
    void fetch(IncomingPayload& incoming, const LoanTicket& loan, std::size_t head,
               bool awaits_head);
    void prepare_to_give(const Message& message);
    void fetch_rest(Message& message, Receive& receive);
    bool try_fetch_early(Message& message);
    void decline(Message& message);
    void answer_all_rts(Peer& peer);

    // In receiver_order.cc.
    void expect_payload(const Envelope& envelope);
    void complete(Receive& receive, const Envelope& envelope);
    void complete_as_lost(Receive& receive, const Envelope& envelope);
    void report_in_order(Peer& peer);
    void on_matched(const Message& message);

    // In receiver_completion.cc. The last six destroy the receive, which must be in no matcher.
    void report_peek(const ReceiveRequest& peek, const Message* found);
    Receive& cut_slice(Receive& whole, std::uint64_t size);
    void destroy_whole(Receive& whole);
    void release(Receive& whole);
    void report(Receive& receive, const Envelope& envelope);
    void fail(Receive& receive, const Envelope& envelope, int error, std::string_view cause);
    void finish(Receive& receive, const Envelope& envelope, std::optional<Failure> failure);
    void withdraw(Receive& receive, int error);

    // The short paths look only here, and find nothing while another queue is shared.
    ReceiveQueue own_queue_;
    Reporter reporter_;
    ReceiveQueue* queue_ = &own_queue_;
    std::uint64_t added_flags_ = 0; // that each receive counts as having
    CollectiveLayer* collectives_ = nullptr;
    Matcher collective_matcher_;
    ReadyList& ready_list_;
    Fetcher& fetcher_;
    HeapUsage heap_usage_;
    Budget budget_;
    Backlog backlog_;
    std::uint64_t missed_peeks_seen_ = 0;
    Pool<Message> messages_;
    SpareStorage spare_storage_;
    Pool<IncomingPayload> incoming_;
    bool is_closed_ = false;
};

} // namespace weft
