// The engine's way with bytes that are exactly one message, for whoever inlines it.
#pragma once

#include "engine/engine.h"

namespace weft {

// For a message of the application's that asks for no answer.
template <std::size_t longest, Search search>
[[gnu::always_inline]] inline bool Engine::try_deliver(Peer& peer, const std::byte* head,
                                                       Bytes body, EntrySink auto& entries)
{
    constexpr auto either_way = std::bit_cast<std::uint64_t>(
        FramePrefix{FrameType{}, frame_flag::tagged | frame_flag::has_data});
    constexpr auto empty_message = std::bit_cast<std::uint64_t>(FramePrefix{FrameType::message});
    const std::size_t size = body.size();
    if (size > longest || !entries.has_room())
        return false;
    // It is read once, since the peer can still write to the frame.
    const auto prefix = load<std::uint64_t>(head);
    if ((prefix & ~either_way) != (empty_message | size << 8 * offsetof(FramePrefix, body_size)))
        return false;
    const MessageFrame frame{std::bit_cast<FramePrefix>(prefix),
                             load<std::uint64_t>(head + offsetof(MessageFrame, tag)),
                             load<std::uint64_t>(head + offsetof(MessageFrame, data))};
    return receiver_.try_deliver<longest, search>(peer, frame, body, entries);
}

template <Search search>
[[gnu::always_inline]] inline bool Engine::try_take_small(Peer& peer, Bytes bytes,
                                                          EntrySink auto& entries)
{
    if (!peer.inbound.is_plain() || bytes.size() < sizeof(MessageFrame) ||
        !try_deliver<small_copy_max, search>(peer, bytes.data(),
                                             bytes.subspan(sizeof(MessageFrame)), entries))
        return false;
    peer.inbound.processed += bytes.size();
    return true;
}

[[gnu::always_inline]] inline bool Engine::try_take_split(Peer& peer, Bytes head, Bytes body,
                                                          EntrySink auto& entries)
{
    if (!peer.inbound.is_plain() || head.size() != sizeof(MessageFrame) ||
        !try_deliver<max_message_size, Search::all>(peer, head.data(), body, entries))
        return false;
    peer.inbound.processed += head.size() + body.size();
    return true;
}

[[gnu::always_inline]] inline bool Engine::try_take_collective(Peer& peer, const std::byte* head,
                                                               Bytes payload)
{
    const auto frame = load<MessageFrame>(head);
    const FramePrefix expected{FrameType::message, frame_flag::collective, 0,
                               static_cast<std::uint32_t>(payload.size())};
    if (std::bit_cast<std::uint64_t>(frame.prefix) != std::bit_cast<std::uint64_t>(expected) ||
        !peer.inbound.is_plain() || !receiver_.try_deliver_collective(peer, frame, payload))
        return false;
    peer.inbound.processed += sizeof frame + payload.size();
    return true;
}

} // namespace weft
