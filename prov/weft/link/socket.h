// Non-blocking sockets, as the links use them to meet a peer.
#pragma once

#include <sys/socket.h>

#include <functional>
#include <utility>
#include <vector>

#include "base/non_movable.h"
#include "base/os/ip_address.h"
#include "base/os/poller.h"

namespace weft {

Fd open_socket(int family, int type = SOCK_STREAM);

void set_option(int socket, int level, int name, int value);

// Empty, with errno set, if nobody waits or the call fails.
Fd accept_socket(int listener);

// For the first few bytes on a connection, which always fit. Throws if they do not go out.
void send_with_files(int socket, Bytes bytes, std::span<const int> files);

// Adds any descriptors that came along to `files`. Returns 0 if nothing has arrived, and throws at
// the end of the stream.
std::size_t receive_with_files(int socket, MutableBytes into, std::vector<Fd>& files);

// Whether the other side has closed or reset it.
bool has_hung_up(int socket);

// A socket that is in a poller for as long as it is owned.
class WatchedSocket : NonMovable {
public:
    WatchedSocket(Poller<WatchedSocket>& poller, Fd socket, std::uint32_t events,
                  std::function<void()> on_ready)
        : poller_(poller), socket_(std::move(socket)), on_ready_(std::move(on_ready))
    {
        watch(events);
    }

    ~WatchedSocket() { pause(); }

    int fd() const { return socket_.get(); }

    void watch(std::uint32_t events)
    {
        pause();
        poller_.watch(fd(), events, *this);
        is_watched_ = true;
    }

    void pause()
    {
        if (std::exchange(is_watched_, false))
            poller_.forget(fd());
    }

    Fd release()
    {
        pause();
        return std::move(socket_);
    }

    // Runs the handlers of those that are ready, but not for ever.
    static void handle_ready(Poller<WatchedSocket>& poller)
    {
        // One at a time and as a copy, since a handler may destroy its socket, or another.
        for (unsigned turn = 0; turn < 64; ++turn) {
            const auto ready = poller.ready(1);
            if (ready.empty())
                break;
            std::function{ready.front()->on_ready_}();
        }
    }

private:
    Poller<WatchedSocket>& poller_;
    Fd socket_;
    std::function<void()> on_ready_;
    bool is_watched_ = false;
};

} // namespace weft
