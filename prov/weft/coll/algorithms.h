// How the data of an operation moves if it is too large for an image. Each runs on one lane.
#pragma once

#include "coll/lane.h"

namespace weft::coll {

inline constexpr unsigned most_lanes = 4;

// ---- In sliced.cc. The buffer is cut into slices, which the lanes take in turn. So one slice is
// on its way while the next is reduced, and each is still in the cache when it is passed on.

unsigned lanes_for_slices(const Call& call, const Roster& roster);
Task allreduce(Lane& lane);
Task broadcast(Lane& lane);
Task reduce(Lane& lane);

// ---- In blockwise.cc.

Task allgather(Lane& lane);
Task reduce_scatter(Lane& lane);
Task gather(Lane& lane);
Task scatter(Lane& lane);
Task alltoall(Lane& lane);

} // namespace weft::coll
