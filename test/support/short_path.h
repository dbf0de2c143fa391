// Offers bytes to an engine as a read of a completion queue does with those of a local ring.
#pragma once

#include "engine/engine_short_path.h"

namespace weft::test {

// Returns false, having done nothing, if they need Engine::on_bytes().
inline bool try_short_path(Engine& engine, Peer& peer, weft::Bytes bytes)
{
    constexpr std::size_t head = sizeof(MessageFrame);
    Completions& queue = engine.receiver().completions();
    return bytes.size() >= head &&
           (engine.try_take_small<Search::oldest_only>(peer, bytes, queue) ||
            engine.try_take_small<Search::all>(peer, bytes, queue) ||
            (bytes.size() > head &&
             engine.try_take_split(peer, bytes.first(head), bytes.subspan(head), queue)));
}

} // namespace weft::test
