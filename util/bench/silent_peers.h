// Peers that have connected to an endpoint, and then keep silent.
#pragma once

#include "endpoint.h"

#include <list>

namespace weft::bench {

// They live in this process, each on a domain of its own.
class SilentPeers {
public:
    // Each exchanges a message with `host`, which must meet its partner afterwards.
    SilentPeers(Endpoint& host, std::size_t peers, Setup setup);

private:
    std::list<Endpoint> peers_;
};

} // namespace weft::bench
