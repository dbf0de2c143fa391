// Answers at the port of a scalable or a passive endpoint, on a thread of its own, and passes each
// call on to the station that it is for.
#pragma once

#include "api/answerer.h"
#include "api/forwarding.h"
#include "api/site.h"
#include "base/background_thread.h"

namespace weft {

class Reception {
public:
    // Is given each proven request for a connection that `has_room` has let in.
    struct Listening {
        std::function<bool()> has_room;
        std::function<void(Call)> on_request;
    };

    // For a scalable endpoint.
    Reception(Site& site, Forwarding& forwarding, std::size_t receive_contexts)
        : Reception(site, forwarding, receive_contexts, {})
    {}
    // For a passive one.
    Reception(Site& site, Forwarding& forwarding, Listening listening)
        : Reception(site, forwarding, 0, std::move(listening))
    {}

private:
    class Arrival;

    Reception(Site& site, Forwarding& forwarding, std::size_t receive_contexts,
              Listening listening);
    void wait_and_answer(const std::stop_token& stop);

    std::size_t receive_contexts_;
    Listening listening_;
    Forwarding& forwarding_;
    Poller<WatchedSocket> sockets_;
    Answerer answerer_;
    std::stop_token stop_;
    BackgroundThread thread_;
};

} // namespace weft
