// Whom a tracker may let in. It gives every rank's secret name to all who join.
#pragma once

#include "endpoint.h"

#include <string_view>

namespace weft::runtime::tracker {

inline constexpr std::string_view advice_on_keys =
    "give every rank the same FI_WEFT_KEY, such as one that 'openssl rand -hex 16' prints, or set "
    "WEFT_TRACKER_OPEN=1 at every rank if all who can reach the port may join";

struct AccessPolicy {
    // Throws if the tracker would be open to the network, and the user has not asked for that.
    static AccessPolicy to(const HostAndPort& place, const Endpoint& any_endpoint);

    HostAndPort listen_at;
    // With no key, only that link shows that the other side is the same user.
    bool needs_shared_memory = false;
    std::string remark{}; // for the error that names missing ranks
};

} // namespace weft::runtime::tracker
