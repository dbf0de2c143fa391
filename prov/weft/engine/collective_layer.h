// How a layer above the engine has messages of its own, which no application sees. They are of the
// kind FI_COLLECTIVE, and the context of each is a CompletionHandler, or null.
#pragma once

#include "engine/completions.h"
#include "engine/operations.h"

namespace weft {

// It is called in the middle of the engine's work, and must not call back.
class CompletionHandler {
public:
    // `failure` is null for a success.
    virtual void on_outcome(const fi_cq_tagged_entry& entry, const Failure* failure) noexcept = 0;

protected:
    ~CompletionHandler() = default;
};

class CollectiveLayer {
public:
    // For a message that has found no receive. This may post one, and start anything else.
    virtual void on_unexpected(const Envelope& envelope) = 0;
    // The peer has died or cannot be reached. This must not call back.
    virtual void on_lost(const Peer& peer) noexcept = 0;

    // Whether it has something to do now, and whether it waits for a peer.
    virtual bool has_work() const = 0;
    virtual bool expects_input() const = 0;

protected:
    ~CollectiveLayer() = default;
};

} // namespace weft
