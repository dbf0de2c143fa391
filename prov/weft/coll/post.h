// How groups reach their members, and the work that they have put off.
//
// Chores also run when a message finds no receive, since one of them may be about to post it.
#pragma once

#include "coll/tags.h"
#include "engine/collective_layer.h"
#include "engine/engine.h"

namespace weft::coll {

// What the engine's owner does for groups.
class Carrier {
public:
    // Null for an address that is not in the vector.
    virtual Peer* peer_at(fi_addr_t address) = 0;
    // Straight into the link's own memory. Both return false, having done nothing, if they cannot.
    virtual bool try_inject(Peer& peer, iovec payload, std::uint64_t tag, std::uint64_t data) = 0;
    virtual bool try_send_in_place(Peer& peer, const SendRequest& request) = 0;

protected:
    ~Carrier() = default;
};

// Outcomes are heard in the middle of the engine's work, so what follows from them has to wait.
class Chore : public ListHook<> {
public:
    Chore() : ListHook{} {}
    Chore(const Chore&) = delete;
    Chore& operator=(const Chore&) = delete;

    // It may destroy itself. If it throws instead, it is run again later.
    virtual void run() = 0;

protected:
    ~Chore()
    {
        if (List<Chore>::is_listed(*this))
            List<Chore>::remove(*this);
    }
};

// Keeps a peer from being forgotten.
class PeerHold {
public:
    PeerHold() = default;
    ~PeerHold() { reset(nullptr); }
    PeerHold(const PeerHold&) = delete;
    PeerHold& operator=(const PeerHold&) = delete;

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

class Post {
public:
    Post(Engine& engine, Carrier& carrier) : engine_(engine), carrier_(carrier) {}

    Engine& engine() const { return engine_; }

    // If it has been removed from the vector, the first gives null and the second throws.
    Peer* find_peer(fi_addr_t address) const { return carrier_.peer_at(address); }
    Peer& peer_at(fi_addr_t address) const;

    // An injected payload is small, and is copied. A receive makes its peer connect, so that a dead
    // one is found out, and one with no recipient discards. If any of them throws, its peer is dead
    // and its recipient will hear no more.
    void inject(Peer& peer, Tag tag, iovec payload, std::uint64_t data) const
    {
        if (!carrier_.try_inject(peer, payload, tag.bits(), data))
            inject_in_full(peer, tag, payload, data);
    }
    void send(Peer& peer, Tag tag, BufferView payload, std::uint64_t data,
              CompletionHandler* recipient) const;
    void receive(Peer& peer, Tag tag, BufferView buffer, CompletionHandler* recipient) const;
    // The short path of receive(). Returns false, having done nothing, if it needs that.
    [[gnu::always_inline]] bool try_receive(Peer& peer, Tag tag, iovec piece,
                                            CompletionHandler& recipient) const
    {
        return peer.state == PeerState::open &&
               engine_.receiver().try_post_collective({{{&piece, 1}, piece.iov_len},
                                                       {tag.bits(), 0, &peer},
                                                       FI_COLLECTIVE,
                                                       &recipient});
    }

    // With a notice. If not, the peer has left so many untaken that it has been given up.
    bool may_answer(Peer& peer) const;

    void schedule(Chore& chore)
    {
        if (!List<Chore>::is_listed(chore))
            chores_.push_back(chore);
        engine_.ready_list().hurry();
    }
    bool has_chores() const { return !chores_.empty(); }
    void run_chores();

private:
    void inject_in_full(Peer& peer, Tag tag, iovec payload, std::uint64_t data) const;

    Engine& engine_;
    Carrier& carrier_;
    List<Chore> chores_;
};

} // namespace weft::coll
