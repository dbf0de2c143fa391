// How a link hands over what it receives. Links know no frames, and the engine knows no links.
#pragma once

#include <concepts>
#include <string_view>

#include "mem/cursor.h"

namespace weft {

struct Peer; // the engine's; a link only passes it along

template <class T>
concept ByteSink = requires(T& sink, Peer& peer, Bytes bytes, std::string_view cause)
{
    // The next bytes of the peer's stream, cut anywhere. They are valid only during the call.
    sink.on_bytes(peer, bytes);
    // The link's own framing is corrupt.
    sink.on_violation(peer, cause);
};

// For a link that has a header and its payload in two places.
template <class T>
concept SplitByteSink = ByteSink<T> && requires(T& sink, Peer& peer, Bytes bytes)
{
    sink.on_bytes(peer, bytes, bytes);
};

template <class T>
concept StreamSink = ByteSink<T> &&
    requires(T& sink, Peer& peer, std::span<iovec, iov_limit> storage, std::size_t size,
             std::string_view cause)
{
    // Where the next bytes belong, if that is known, for a link that can put them there itself...
    {
        sink.landing(peer, storage)
        } -> std::same_as<BufferView>;
    // ...and how many it has put there.
    sink.on_landed(peer, size);
    // The connection has ended.
    sink.on_disconnected(peer, cause);
};

} // namespace weft
