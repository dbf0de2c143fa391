#pragma once

#include "mem/cursor.h"
#include "wire/frame.h"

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

// One that may keep a message's payload apart from its header.
template <class T>
concept MessageWriter = FrameWriter<T> && requires(T writer, MessageFrame header, std::size_t size)
{
    writer.copy(writer.reserve_payload(size), nullptr, size);
    writer.commit_message(header, size);
};

// Returns the end of what it has copied.
[[gnu::always_inline]] inline std::byte* copy_pieces(FrameWriter auto& writer, std::byte* to,
                                                     BufferView from)
{
    if constexpr (std::remove_reference_t<decltype(writer)>::largest >
                  cache_line) { // no short path
        if (from.generic) {
            from.generic->read(0, {to, from.size});
            return to + from.size;
        }
    }
    for (const iovec& piece : from.pieces) {
        writer.copy(to, piece.iov_base, piece.iov_len);
        to += piece.iov_len;
    }
    return to;
}

} // namespace weft
