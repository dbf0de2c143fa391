// How groups reach their members, and the callbacks that they have deferred.
//
// Callbacks also run when a message finds no receive, since one of them may be about to post it.
#pragma once

#include "coll/tags.h"
#include "engine/collective_layer.h"
#include "engine/engine.h"

namespace weft::coll {

// What groups need from the data path that owns their engine.
class DataPathOps {
public:
    // Null for an address that is not in the vector.
    virtual Peer* peer_at(fi_addr_t address) = 0;
    // Both write straight into the link's memory. They return false if they cannot.
    virtual bool try_inject(Peer& peer, iovec payload, std::uint64_t tag, std::uint64_t data) = 0;
    virtual bool try_send_in_place(Peer& peer, const SendRequest& request) = 0;

protected:
    ~DataPathOps() = default;
};

// Messages end in the middle of the engine's work, so what follows from them has to wait.
class Callback : public ListHook<>, NonMovable {
public:
    Callback() : ListHook{} {}

    // It may destroy itself. If it throws instead, it is run again later.
    virtual void run() = 0;

protected:
    ~Callback() { List<Callback>::exclude(*this); }
};

// Keeps a peer from being forgotten.
class PeerHold : NonMovable {
public:
    ~PeerHold() { reset(nullptr); }

    Peer* get() const { return peer_; }
    void reset(Peer* peer)
    {
        if (peer)
            ++peer->holds;
        if (const Peer* old = std::exchange(peer_, peer))
            --old->holds;
    }

private:
    Peer* peer_ = nullptr;
};

// `piece` must outlive the view.
inline BufferView view_of(const iovec& piece)
{
    return {{&piece, 1}, piece.iov_len};
}

class Messenger {
public:
    Messenger(Engine& engine, DataPathOps& data_path) : engine_(engine), data_path_(data_path) {}

    Engine& engine() const { return engine_; }

    // For an address that has left the vector, the first gives null and the second throws.
    Peer* find_peer(fi_addr_t address) const { return data_path_.peer_at(address); }
    Peer& peer_at(fi_addr_t address) const;

    // An injected payload is small, and is copied. A receive makes its peer connect, so that a dead
    // one is found out, and one with no handler discards. If any of them throws, its peer is dead
    // and its handler will hear no more.
    void inject(Peer& peer, Tag tag, iovec payload, std::uint64_t data) const
    {
        if (!data_path_.try_inject(peer, payload, tag.bits(), data))
            send(peer, tag, view_of(payload), data, nullptr);
    }
    void send(Peer& peer, Tag tag, BufferView payload, std::uint64_t data,
              CompletionHandler* handler) const;
    void receive(Peer& peer, Tag tag, BufferView buffer, CompletionHandler* handler) const;
    // The short path of receive(). Returns false, having done nothing, if it needs that.
    [[gnu::always_inline]] bool try_receive(Peer& peer, Tag tag, iovec piece,
                                            CompletionHandler& handler) const
    {
        return peer.state == PeerState::open &&
               engine_.receiver().try_post_collective(
                   {view_of(piece), {tag.bits(), 0, &peer}, FI_COLLECTIVE, &handler});
    }

    // Whether a control message may be sent in reply. A peer that leaves too many unread is failed.
    bool may_answer(Peer& peer) const;

    void defer(Callback& callback)
    {
        callbacks_.include(callback);
        engine_.ready_list().hurry();
    }
    bool has_callbacks() const { return !callbacks_.empty(); }
    void run_callbacks();

private:
    Engine& engine_;
    DataPathOps& data_path_;
    List<Callback> callbacks_;
};

} // namespace weft::coll
