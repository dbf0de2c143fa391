// The sending half of the engine: turns sends into frames, and completes them.
#pragma once

#include "base/id_table.h"
#include "engine/completions.h"
#include "engine/peer.h"

namespace weft {

// A lossless link that lends out its own memory for a frame: `reserve` gives room for `size` bytes,
// aligned for a header, or null; `copy` puts payload there; `commit` sends it all.
template <class T>
concept FrameWriter = requires(T writer, std::size_t size)
{

    writer.copy(writer.reserve(size), nullptr, size);
    writer.commit(size);
    T::largest;
};

class Sender {
public:
    explicit Sender(Agenda& agenda) : agenda_(agenda) {}

    void report_to(Completions& completions) { completions_ = &completions; }

    // For a send to an open peer that is over as soon as it is written. Returns false, having done
    // nothing, if the send needs more than that.
    template <FrameWriter Writer>
    [[gnu::always_inline]] bool try_send_directly(Peer& peer, Writer writer,
                                                  const SendRequest& request)
    {
        constexpr std::size_t largest = Writer::largest - sizeof(MessageFrame);
        const std::size_t size = request.payload.size;
        const bool needs_credit = largest > inject_size && size > inject_size;
        const bool reports = request.flags & FI_COMPLETION;
        if (size > largest || peer.outbox.blocks() != 0 || waits_for_peer(request.flags) ||
            (needs_credit && size > peer.credit) || (reports && !completions_->has_room()))
            return false;
        std::byte* to = writer.reserve(sizeof(MessageFrame) + size);
        if (!to)
            return false;

        new (to) MessageFrame{message_frame(request, 0)};
        to += sizeof(MessageFrame);
        for (const iovec& piece : request.payload.pieces) {
            writer.copy(to, piece.iov_base, piece.iov_len);
            to += piece.iov_len;
        }
        writer.commit(sizeof(MessageFrame) + size);

        peer.outbox.bypass(sizeof(MessageFrame) + size);
        if (needs_credit)
            peer.credit -= size;
        count_message(peer, size);
        if (reports)
            completions_->push_into_room(entry_for(request.context, request.flags),
                                         FI_ADDR_NOTAVAIL);
        return true;
    }

    // Returns 0, or -FI_EAGAIN if too much is queued for the peer.
    int send(Peer& peer, const SendRequest& request);

    void on_connected(Peer& peer);
    void on_pull(Peer& peer, const PullFrame& pull);
    void on_status(Peer& peer, const StatusFrame& status);
    void on_sent(Peer& peer, std::size_t size);
    // Fails every send to the peer, with its error and cause.
    void on_lost(Peer& peer);

    // Keeps about one chunk of pulled payload ahead of the link.
    void write_chunks(Peer& peer);

    // Whether some send cannot leave without further progress.
    bool has_rendezvous() const { return rendezvous_count_ > 0; }
    std::size_t records_in_use() const { return sends_.in_use(); }

private:
    static constexpr std::uint64_t confirmed_levels = FI_TRANSMIT_COMPLETE | FI_DELIVERY_COMPLETE;

    // A level means nothing to a send that reports no completion.
    static bool asks_for(std::uint64_t flags, std::uint64_t levels)
    {
        return (flags & FI_COMPLETION) && (flags & levels);
    }

    static bool waits_for_peer(std::uint64_t flags)
    {
        return asks_for(flags, confirmed_levels | FI_MATCH_COMPLETE);
    }

    static std::uint8_t envelope_flags(std::uint64_t flags)
    {
        return (flags & FI_TAGGED ? frame_flag::tagged : 0) |
               (flags & FI_REMOTE_CQ_DATA ? frame_flag::has_data : 0);
    }

    static MessageFrame message_frame(const SendRequest& request, std::uint8_t more_flags)
    {
        return {{.type = FrameType::message,
                 .flags = static_cast<std::uint8_t>(envelope_flags(request.flags) | more_flags),
                 .body_size = static_cast<std::uint32_t>(request.payload.size)},
                request.tag,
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

    void report_success(void* context, std::uint64_t flags)
    {
        if (flags & FI_COMPLETION)
            completions_->push(entry_for(context, flags), FI_ADDR_NOTAVAIL);
    }

    void send_eagerly(Peer& peer, const SendRequest& request);
    void offer(Peer& peer, const SendRequest& request);
    void await(Send& send, bool is_confirmed);
    void complete_through(List<Send>& sends, StreamPosition position);
    void report_failure(Peer& peer, void* context, std::uint64_t flags, int error,
                        std::string_view cause);

    Completions* completions_ = nullptr;
    Agenda& agenda_;
    Pool<Send> sends_;
    IdTable<Send> offers_;
    std::size_t rendezvous_count_ = 0; // offered or streaming
};

} // namespace weft
