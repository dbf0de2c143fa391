#include "coll/algorithms.h"

#include <bit>

namespace weft::coll {
namespace {

// Visits the offset and the size of `count` blocks from `first` on, in two parts if they wrap
// around.
void for_each_extent(const Subgroup& subgroup, const Offsets& offsets, std::size_t first,
                     std::size_t count, auto visit)
{
    first %= subgroup.size;
    const std::size_t end = std::min(first + count, subgroup.size);
    visit(offsets(first), offsets(end) - offsets(first));
    if (first + count > end)
        visit(offsets(0), offsets(first + count - end) - offsets(0));
}

// In each round the blocks from `near` to `far` ahead of a member go to the one `near` ahead, for
// which they are the first. Rounds count from 0.
struct Skip {
    Skip(const Subgroup& subgroup, unsigned round)
        : far(((subgroup.size - 1) >> round) + 1), near((far + 1) / 2),
          ahead(subgroup.at((subgroup.self + near) % subgroup.size)),
          behind(subgroup.at((subgroup.self + subgroup.size - near) % subgroup.size))
    {}

    std::size_t far;
    std::size_t near;
    Rank ahead;
    Rank behind;
};

unsigned rounds_for(const Subgroup& subgroup)
{
    return static_cast<unsigned>(std::bit_width(subgroup.size - 1));
}

} // namespace

Task circulant_reduce_scatter(Schedule& schedule, const Subgroup& subgroup, const Offsets& offsets,
                              BufferRef own, BufferRef work)
{
    // In a subgroup of an odd size, the first round leaves one block alone.
    for_each_extent(
        subgroup, offsets, subgroup.self + subgroup.size / 2, subgroup.size % 2,
        [&](std::size_t at, std::size_t size) { (work + at).copy_from(own + at, size); });

    for (unsigned round = 0; round < rounds_for(subgroup); ++round, own = work) {
        const Skip skip{subgroup, round};
        for_each_extent(
            subgroup, offsets, subgroup.self + skip.near, skip.far - skip.near,
            [&](std::size_t at, std::size_t size) { schedule.send(skip.ahead, own + at, size); });
        for_each_extent(subgroup, offsets, subgroup.self, skip.far - skip.near,
                        [&](std::size_t at, std::size_t size) {
                            schedule.receive_reducing(skip.behind, work + at, own + at, size);
                        });
        co_await schedule.end_round();
    }
}

Task circulant_allgather(Schedule& schedule, const Subgroup& subgroup, const Offsets& offsets,
                         BufferRef data)
{
    for (unsigned round = rounds_for(subgroup); round-- > 0;) {
        const Skip skip{subgroup, round};
        for_each_extent(
            subgroup, offsets, subgroup.self, skip.far - skip.near,
            [&](std::size_t at, std::size_t size) { schedule.send(skip.behind, data + at, size); });
        for_each_extent(subgroup, offsets, subgroup.self + skip.near, skip.far - skip.near,
                        [&](std::size_t at, std::size_t size) {
                            schedule.receive(skip.ahead, data + at, size);
                        });
        co_await schedule.end_round();
    }
}

Task tree_broadcast(Schedule& schedule, const TreeNode& node, BufferRef data, std::size_t size)
{
    if (node.parent) {
        schedule.receive(*node.parent, data, size);
        co_await schedule.end_round();
    }
    for (const Rank child : node.children())
        schedule.send(child, data, size);
    co_await schedule.end_round();
}

Task tree_reduce(Schedule& schedule, const TreeNode& node, BufferRef own, BufferRef work,
                 std::size_t size)
{
    // One at a time, so that the order is the same in every run. The nearest are ready first.
    for (std::size_t child = node.child_count; child-- > 0; own = work) {
        schedule.receive_reducing(node.child_ranks[child], work, own, size);
        co_await schedule.end_round();
    }
    if (!node.parent)
        work.copy_from(own, size);
    else
        schedule.send(*node.parent, own, size);
    co_await schedule.end_round();
}

} // namespace weft::coll
