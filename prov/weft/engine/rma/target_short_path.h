// Target::try_serve(), for whoever binds the engine to a link that lends out its memory.
#pragma once

#include "engine/rma/target.h"

namespace weft {

// For a reply whose body is in the room that was reserved for it.
[[gnu::always_inline]] inline void commit_reply(Peer& peer, FrameWriter auto& writer,
                                                std::byte* room, std::uint32_t id, std::size_t size)
{
    new (room) ReplyFrame{prefix_for(FrameType::reply, size), id};
    writer.commit(sizeof(ReplyFrame) + size);
    peer.outbox.bypass(sizeof(ReplyFrame) + size);
}

template <FrameWriter Writer>
inline bool Target::try_serve(Peer& peer, Writer writer, Bytes frame)
{
    // One copy of the header, whichever it turns out to be: the peer can still write to the frame.
    const auto header = load<AtomicFrame>(frame.data());
    const FramePrefix& prefix = header.prefix;
    const Bytes body = frame.subspan(request_size);
    if (prefix.reserved != 0 || prefix.body_size != body.size() ||
        (prefix.flags & frame_flag::has_data) || peer.target.request_)
        return false;
    if (prefix.type == FrameType::atomic) [[likely]]
        return try_atomic(peer, writer, header, body);
    if (prefix.type == FrameType::write)
        return try_write(peer, std::bit_cast<WriteFrame>(header), body);
    return prefix.type == FrameType::read && body.empty() &&
           try_read(peer, writer, std::bit_cast<ReadFrame>(header));
}

[[gnu::always_inline]] inline bool Target::try_write(Peer& peer, const WriteFrame& frame,
                                                     Bytes body)
{
    const Located memory = locate_quickly({frame.address, body.size(), frame.key}, FI_REMOTE_WRITE);
    if (!memory.start)
        return false;
    copy_bytes(memory.start, body.data(), body.size());
    count(peer, *memory.region, FI_REMOTE_WRITE, body.size());
    ready_list_.ack_now(peer);
    return true;
}

template <FrameWriter Writer>
[[gnu::always_inline]] inline bool Target::try_read(Peer& peer, Writer& writer,
                                                    const ReadFrame& frame)
{
    const std::uint64_t size = frame.range.size;
    const Located memory = locate_quickly(frame.range, FI_REMOTE_READ);
    if (!memory.start || size > Writer::largest - sizeof(ReplyFrame) || peer.outbox.blocks() != 0)
        return false;
    std::byte* to = writer.reserve(sizeof(ReplyFrame) + size);
    if (!to)
        return false;
    writer.copy(to + sizeof(ReplyFrame), memory.start, size);
    commit_reply(peer, writer, to, frame.id, size);
    count(peer, *memory.region, FI_REMOTE_READ, size);
    return true;
}

template <FrameWriter Writer>
[[gnu::always_inline]] inline bool Target::try_atomic(Peer& peer, Writer& writer,
                                                      const AtomicFrame& frame, Bytes body)
{
    const std::size_t size = frame.size;
    const bool fetches = frame.prefix.flags & frame_flag::fetches;
    const AtomicOperation* atomic = find_atomic(frame.datatype, frame.op);
    if (!atomic || body.size() != size * atomic->inputs ||
        (fetches ? size > small_copy_max || peer.outbox.blocks() != 0
                 : !atomic->has_form(AtomicForm::base)))
        return false;
    const std::uint64_t rights =
        (fetches ? FI_REMOTE_READ : 0) | (atomic->modifies() ? FI_REMOTE_WRITE : 0);
    const Located memory = locate_quickly({frame.address, size, frame.key}, rights);
    if (!memory.start || !atomic->fits(memory.start, size))
        return false;
    std::byte* to = fetches ? writer.reserve(sizeof(ReplyFrame) + size) : nullptr;
    if (fetches && !to)
        return false;

    // Not straight into the reply: the initiator polls that, and a locked instruction would wait
    // for the line.
    std::array<std::byte, small_copy_max> results;
    atomic->apply({memory.start, body.data(), body.data() + body.size() / 2,
                   fetches ? results.data() : nullptr, size});
    if (fetches) {
        copy_small(to + sizeof(ReplyFrame), results.data(), size);
        commit_reply(peer, writer, to, frame.id, size);
    } else {
        ready_list_.ack_now(peer);
    }
    count(peer, *memory.region, rights, size);
    return true;
}

} // namespace weft
