#pragma once

#include "link/socket.h"
#include "link/tcp/meeting.h"
#include "wire/handshake.h"

namespace weft {

// Collects the other side's greeting, and not a byte of the stream behind it.
class GreetingReader {
public:
    // Throws if the connection has ended.
    GreetingState read(int socket)
    {
        filled_ += receive_with_files(socket, std::span{bytes_}.subspan(filled_), files_);
        return examine_greeting(std::span{bytes_}.first(filled_));
    }

    // Only the preamble is there unless the state is `complete`.
    Greeting greeting() const { return load<Greeting>(bytes_.data()); }

    std::vector<PeerKey> senders_keys(LinkKind link, int socket) const
    {
        if (link == LinkKind::shm)
            return keys_of(greeting(), std::nullopt, true);
        return keys_of(greeting(), tcp::remote_address(socket), tcp::is_within_host(socket));
    }

    const Fd& file(std::size_t index) const
    {
        if (index >= files_.size())
            throw Error(EBADF, "it sent no shared memory");
        return files_[index];
    }

    std::string version_mismatch() const
    {
        return concat("it speaks wire version ", greeting().preamble.version, " and this side ",
                      wire_version);
    }

private:
    std::array<std::byte, sizeof(Greeting)> bytes_{};
    std::size_t filled_ = 0;
    std::vector<Fd> files_;
};

} // namespace weft
