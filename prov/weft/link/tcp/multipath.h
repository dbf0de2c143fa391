// What a connection has beside its first socket, while it has anything.
#pragma once

#include "link/tcp/failover.h"
#include "link/tcp/striped_input.h"
#include "link/tcp/striped_output.h"

namespace weft::tcp {

struct Multipath {
    bool empty() const { return !input && !output && !failover; }
    // What keeps the connection from going on, though more may still arrive on it. Otherwise empty.
    std::string failure(const Subflow& primary) const
    {
        if (output && output->error() != 0)
            return concat("a subflow has failed: ", describe_errno(output->error()));
        // While the next stripe is on another subflow, no read would find this.
        return input && primary.health() == Subflow::Health::reset ? primary.cause() : "";
    }

    std::optional<StripedInput> input;
    std::optional<StripedOutput> output;
    std::optional<Failover> failover;
    PathManager::PathId stalled_path = PathManager::home; // with `failover`
    // How far the peer's stream had come at the last review, if a socket had failed by then.
    std::optional<StreamPosition> received_at_failure;
};

} // namespace weft::tcp
