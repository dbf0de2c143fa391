#include "cm/handshake_socket.h"

namespace weft {

bool HandshakeSocket::read(Verdict expected)
{
    const MutableBytes message = std::span{bytes_}.first(size_of(expected));
    filled_ += receive_with_files(fd(), message.subspan(filled_), files_);
    if (!is_complete(message.first(filled_), expected))
        return false;
    filled_ = 0;
    return true;
}

std::optional<Greeting> HandshakeSocket::read_greeting(Verdict expected)
{
    return read(expected) ? std::optional{load<Greeting>(bytes_.data())} : std::nullopt;
}

std::optional<Proof> HandshakeSocket::read_proof(Verdict expected)
{
    return read(expected) ? std::optional{load<Proof>(bytes_.data())} : std::nullopt;
}

void HandshakeSocket::locate_peer(SocketKind kind)
{
    far_end_ = kind == SocketKind::local ? FarEnd{std::nullopt, true} : FarEnd::of(fd());
}

std::vector<PeerKey> HandshakeSocket::keys_of_sender(const Greeting& greeting) const
{
    return keys_of(greeting, far_end_.ip, far_end_.is_within_host);
}

bool is_shortage(int error)
{
    return error == EMFILE || error == ENFILE || error == ENOBUFS || error == ENOMEM ||
           error == ETOOMANYREFS;
}

} // namespace weft
