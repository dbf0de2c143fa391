// The two sides as a group, for one kind of collective.
#pragma once

#include "endpoint.h"

#include <rdma/fi_collective.h>

namespace weft::bench {

class Group {
public:
    static bool is_offered(const Domain& domain, Capability collective);
    static std::size_t memory_for(const Turn& turn);

    // Inserts both sides, so that their addresses are their ranks, and starts to join.
    Group(Endpoint& endpoint, Role role, const Access& partner);

    Timing run_turn(const Turn& turn);

private:
    void await_join();

    Endpoint& endpoint_;
    Role role_;
    Owned<fid_av_set> set_;
    Owned<fid_mc> membership_;
    bool has_joined_ = false;
};

} // namespace weft::bench
