// How a collective's data moves if it is too large for the agreement to carry.
#pragma once

#include "coll/schedule.h"

namespace weft::coll {

// ---- In pipelined.cc. The buffer is cut into segments, which several schedules take in turn. So
// one is on its way while the next is reduced, and each is still in the cache when it is passed on.

inline constexpr unsigned pipeline_depth = 4;
std::size_t segments_in_flight(const Args& args, const Topology& topology);

Task allreduce(Schedule& schedule);
Task broadcast(Schedule& schedule);
Task reduce(Schedule& schedule);

// ---- In blockwise.cc. These have a block for each member, and one schedule.

Task allgather(Schedule& schedule);
Task reduce_scatter(Schedule& schedule);
Task gather(Schedule& schedule);
Task scatter(Schedule& schedule);
Task alltoall(Schedule& schedule);

// ---- In algorithms.cc, the parts that those are made of. All of the subgroup or tree take part.

// Where the block of a subgroup's member starts. For the subgroup's size, where the last ends.
using Offsets = std::function<std::size_t(std::size_t index)>;

// These two take ceil(log2 n) rounds for any n, in which a member sends n - 1 blocks. They follow
// the circulant graph of Träff's reduce-scatter, whose distances are n, halved and rounded up in
// turn. The first reduces everybody's `own` into this member's block of `work`, which may be `own`.
Task circulant_reduce_scatter(Schedule& schedule, const Subgroup& subgroup, const Offsets& offsets,
                              BufferRef own, BufferRef work);
Task circulant_allgather(Schedule& schedule, const Subgroup& subgroup, const Offsets& offsets,
                         BufferRef data);

Task tree_broadcast(Schedule& schedule, const TreeNode& node, BufferRef data, std::size_t size);
// Leaves the reduction in the `work` of the tree's root. A leaf does not use its `work`.
Task tree_reduce(Schedule& schedule, const TreeNode& node, BufferRef own, BufferRef work,
                 std::size_t size);

} // namespace weft::coll
