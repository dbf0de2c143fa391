// A verbs connection as link.h has it: the queue pairs, and the socket on which they were agreed.
// That stays open and idle as an out-of-band channel, because a queue pair does not notice that its
// peer has ended, nor tell that from a broken network.
#pragma once

#include "link/verbs/rc_connection.h"

namespace weft::verbs {

// The active side lists its rails, and the passive side connects queue pairs to them.
struct QueuePairSetup final : Setup {
    explicit QueuePairSetup(std::unique_ptr<RcConnection> rc, std::optional<Rails> offered = {})
        : rc(std::move(rc)), offered(offered)
    {}

    LinkAddress address() const override
    {
        return std::bit_cast<LinkAddress>(offered ? *offered : rc->rails());
    }
    bool is_ready(Instant now) override;
    bool was_reached() override { return rc->has_been_called(); }

    std::unique_ptr<RcConnection> rc;
    std::optional<Rails> offered; // on the active side
};

// Takes the queue pairs out of the agreement's QueuePairSetup.
std::unique_ptr<Connection> make_connection(Link& link, Agreement agreement);

} // namespace weft::verbs
