#pragma once

#include "sim/network.h"
#include "support/check.h"

namespace weft::sim {

// For an operation that has failed because of its peer: that peer must be closed or out of reach,
// and be named.
inline void check_peer_is_to_blame(const End& end, const Failure& failure)
{
    CHECK_CONTAINS(failure.text, end.peer.label());
    if (failure.code == FI_ESHUTDOWN)
        return CHECK(end.far->node.is_closed);
    CHECK(end.is_doomed);
    CHECK_EQ(failure.code, end.peer.error);
    CHECK_CONTAINS(failure.text, end.peer.cause);
}

} // namespace weft::sim
