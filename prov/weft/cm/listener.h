// Accepts connections at the port of a scalable or a passive endpoint, on a thread of its own, and
// hands each to the worker that it is for.
#pragma once

#include "base/os/background_thread.h"
#include "cm/acceptor.h"
#include "cm/forwarding.h"

namespace weft {

class Listener {
public:
    // Is given each proven request for a connection that `has_room` has let in.
    struct Listening {
        std::function<bool()> has_room;
        std::function<void(IncomingConnection)> on_request;
    };

    // For a scalable endpoint.
    Listener(EndpointConfig& config, Forwarding& forwarding, std::size_t receive_contexts)
        : Listener(config, forwarding, receive_contexts, {})
    {}
    // For a passive one.
    Listener(EndpointConfig& config, Forwarding& forwarding, Listening listening)
        : Listener(config, forwarding, 0, std::move(listening))
    {}

private:
    class Dispatch;

    Listener(EndpointConfig& config, Forwarding& forwarding, std::size_t receive_contexts,
             Listening listening);
    void wait_and_accept();

    std::size_t receive_contexts_;
    Listening listening_;
    Forwarding& forwarding_;
    Poller<WatchedSocket> sockets_;
    Fd spare_;
    Acceptor acceptor_;
    BackgroundThread thread_;
};

} // namespace weft
