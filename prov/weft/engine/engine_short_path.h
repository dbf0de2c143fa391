// The engine's way with bytes that are exactly one message, for whoever inlines it.
#pragma once

#include "engine/engine.h"

namespace weft {

// Whether a frame with this prefix is a message of the application's that asks for no answer.
[[gnu::always_inline]] inline bool is_plain_message(std::uint64_t prefix, std::size_t size)
{
    constexpr auto either_way = std::bit_cast<std::uint64_t>(
        FramePrefix{FrameType{}, frame_flag::tagged | frame_flag::has_data});
    constexpr auto empty_message = std::bit_cast<std::uint64_t>(FramePrefix{FrameType::message});
    return (prefix & ~either_way) == (empty_message | size << 8 * offsetof(FramePrefix, body_size));
}

// With the prefix that has been checked, since the peer can still write to the frame.
[[gnu::always_inline]] inline MessageFrame message_frame_at(const std::byte* frame,
                                                            std::uint64_t prefix)
{
    return {std::bit_cast<FramePrefix>(prefix),
            load<std::uint64_t>(frame + offsetof(MessageFrame, tag)),
            load<std::uint64_t>(frame + offsetof(MessageFrame, data))};
}

template <Search search>
[[gnu::always_inline]] inline bool Engine::try_deliver(Peer& peer, Bytes frame,
                                                       EntrySink auto& entries)
{
    const std::size_t size = frame.size() - sizeof(MessageFrame);
    if (size > small_copy_max || !entries.has_room())
        return false;
    const auto prefix = load<std::uint64_t>(frame.data());
    if (!is_plain_message(prefix, size))
        return false;
    const MessageFrame header = message_frame_at(frame.data(), prefix);
    return receiver_.try_deliver<small_copy_max, search>(
        peer, header, {frame.data() + sizeof header, size}, entries);
}

template <Search search>
[[gnu::always_inline]] inline bool Engine::try_take_small(Peer& peer, Bytes bytes,
                                                          EntrySink auto& entries)
{
    if (!peer.inbound.is_plain() || !try_deliver<search>(peer, bytes, entries))
        return false;
    peer.inbound.processed += bytes.size();
    return true;
}

[[gnu::always_inline]] inline bool Engine::try_take_split(Peer& peer, Bytes head, Bytes body,
                                                          EntrySink auto& entries)
{
    if (!peer.inbound.is_plain() || head.size() != sizeof(MessageFrame) || !entries.has_room())
        return false;
    const auto prefix = load<std::uint64_t>(head.data());
    if (!is_plain_message(prefix, body.size()) ||
        !receiver_.try_deliver<max_message_size>(peer, message_frame_at(head.data(), prefix), body,
                                                 entries))
        return false;
    peer.inbound.processed += head.size() + body.size();
    return true;
}

} // namespace weft
