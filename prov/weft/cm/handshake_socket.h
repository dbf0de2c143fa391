// A new connection, until its streams start.
#pragma once

#include "link/ip_socket.h"
#include "link/link.h"
#include "wire/handshake.h"

namespace weft {

class HandshakeSocket : public WatchedSocket {
public:
    using WatchedSocket::WatchedSocket;

    // Each is empty until all of the message is in, and reads not a byte of what follows that.
    // They throw if the connection has ended, and as is_complete() does.
    std::optional<Greeting> read_greeting(HandshakeCode expected)
    {
        return read(expected) ? std::optional{load<Greeting>(bytes_.data())} : std::nullopt;
    }
    std::optional<Proof> read_proof(HandshakeCode expected)
    {
        return read(expected) ? std::optional{load<Proof>(bytes_.data())} : std::nullopt;
    }
    std::span<const Fd> files() const { return files_; } // that have come

    // For moving the connection to another poller.
    std::vector<Fd> take_files() { return std::move(files_); }
    void put_files(std::vector<Fd> files) { files_ = std::move(files); }

    // Once it is connected.
    void locate_peer(SocketKind kind, const LocalNetwork& here)
    {
        far_end_ = kind == SocketKind::local ? FarEnd{std::nullopt, true} : FarEnd::of(fd());
        far_end_.seen_from = &here;
    }
    const FarEnd& far_end() const { return far_end_; }
    std::vector<PeerKey> keys_of_sender(const Greeting& greeting) const
    {
        return keys_of(greeting, far_end_.ip, far_end_.is_within_host);
    }

private:
    bool read(HandshakeCode expected)
    {
        const MutableBytes message = std::span{bytes_}.first(size_of(expected));
        filled_ += receive_with_files(fd(), message.subspan(filled_), files_);
        if (!is_complete(message.first(filled_), expected))
            return false;
        filled_ = 0;
        return true;
    }

    std::array<std::byte, std::max(sizeof(Greeting), sizeof(Proof))> bytes_{};
    FarEnd far_end_;
    std::size_t filled_ = 0;
    std::vector<Fd> files_;
};

// Whether it is for want of descriptors or memory.
inline bool is_shortage(int error)
{
    return error == EMFILE || error == ENFILE || error == ENOBUFS || error == ENOMEM ||
           error == ETOOMANYREFS;
}

} // namespace weft
