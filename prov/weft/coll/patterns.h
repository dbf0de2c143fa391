// What the algorithms for large data are made of. Every member of the team or the tree takes part.
#pragma once

#include "coll/lane.h"

namespace weft::coll {

// Where the block of a team's member starts. For the team's size, where the last ends.
using Cuts = std::function<std::size_t(std::size_t index)>;

// These two take ceil(log2 n) rounds for any n, in which a member sends n - 1 blocks. They go by
// the circulant graph of Träff's reduce-scatter, whose distances are n, halved and rounded up in
// turn.
//
// The first leaves in `work` the member's block of everybody's `own`, reduced. It may be `own`.
Task reduce_scatter_among(Lane& lane, const Team& team, const Cuts& cuts, Operand own,
                          Operand work);
Task allgather_among(Lane& lane, const Team& team, const Cuts& cuts, Operand data);

Task broadcast_through(Lane& lane, const Family& family, Operand data, std::size_t size);
// Leaves the reduction in the `work` of the top. That of a leaf is not used.
Task reduce_through(Lane& lane, const Family& family, Operand own, Operand work, std::size_t size);

} // namespace weft::coll
