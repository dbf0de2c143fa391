// The part of a handshake that agrees on a link, and has that link make the connection.
//
// The active side offers the best link that both allow on this kind of socket. The passive side
// takes that or, if it fails or ranks lower there, one that needs only the socket. A link that has
// failed with a peer is passed over for as long as another is left.
#pragma once

#include "cm/endpoint_peers.h"
#include "cm/handshake_socket.h"

namespace weft {

// Its calls throw ENOLINK, with the cause, when no link is left.
class LinkChoice {
public:
    LinkChoice(EndpointPeers& endpoint, SocketKind kind, int socket, const Greeting& theirs,
               const SessionKey& key);

    // On the active side: before the proof, at a welcome, and at the refusal `unanswered`.
    void offer(PeerConnection& peer);
    void on_welcome(PeerConnection& peer, const LinkOffer& confirmed);
    void on_unanswered(PeerConnection& peer);

    // On the passive side, until it returns true. It may also throw ETIME, as Setup does.
    bool answer(PeerConnection& peer, const LinkOffer& offered, int socket);

    // For this side's proof or welcome.
    LinkOffer own_offer() const
    {
        return {link_->id(), {}, wake_socket_ ? wake_socket_->number() : 0, setup_->address()};
    }
    std::vector<int> own_files() const { return setup_->files(); }
    LinkId link() const { return link_->id(); }

    // Takes the socket. `theirs` is from the other side's proof or welcome.
    void attach(PeerConnection& peer, HandshakeSocket& socket, const LinkOffer& theirs);

private:
    void choose(PeerConnection& peer, const LinkAddress* offered);
    void keep_only(LinkMask offered);
    void note_fault(PeerConnection& peer, std::string cause) const;
    [[noreturn]] void give_up(const PeerConnection& peer) const;

    EndpointPeers& endpoint_;
    LinkMask own_;
    LinkMask theirs_;
    LinkMask untried_;
    Credential token_;
    const WakeSocket* wake_socket_;
    bool is_active_ = false;
    Link* link_ = nullptr;
    std::unique_ptr<Setup> setup_;
};

} // namespace weft
