// A new connection, until its streams start.
#pragma once

#include "link/link.h"
#include "link/tcp_socket.h"
#include "wire/handshake.h"

namespace weft {

class HandshakeSocket : public WatchedSocket {
public:
    using WatchedSocket::WatchedSocket;

    // Each is empty until all of the message is in, and reads not a byte of what follows that.
    // They throw if the connection has ended, and as is_complete() does.
    std::optional<Greeting> read_greeting(Verdict expected);
    std::optional<Proof> read_proof(Verdict expected);
    std::span<const Fd> files() const { return files_; } // that have come

    // For moving the connection to another poller.
    std::vector<Fd> take_files() { return std::move(files_); }
    void put_files(std::vector<Fd> files) { files_ = std::move(files); }

    // Once it is connected.
    void locate_peer(SocketKind kind);
    const FarEnd& far_end() const { return far_end_; }
    std::vector<PeerKey> keys_of_sender(const Greeting& greeting) const;

private:
    bool read(Verdict expected);

    std::array<std::byte, std::max(sizeof(Greeting), sizeof(Proof))> bytes_{};
    FarEnd far_end_;
    std::size_t filled_ = 0;
    std::vector<Fd> files_;
};

// Whether it is for want of descriptors or memory.
bool is_shortage(int error);

} // namespace weft
