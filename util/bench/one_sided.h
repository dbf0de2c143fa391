// The turns in which the leader works on the follower's memory, and the follower only polls.
#pragma once

#include "endpoint.h"

namespace weft::bench {

// What any such turn takes from the endpoint's arena. Its payloads lie in the exposed memory.
std::uint64_t one_sided_arena_bytes();

Timing run_one_sided(Endpoint& endpoint, Role role, const Turn& turn);

} // namespace weft::bench
