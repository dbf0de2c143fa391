#include "coll/patterns.h"

#include <bit>

namespace weft::coll {

namespace {

// Visits the offset and the size of `count` blocks from `first` on, in two parts if they wrap
// around.
void for_each_extent(const Team& team, const Cuts& cuts, std::size_t first, std::size_t count,
                     auto visit)
{
    first %= team.size;
    const std::size_t end = std::min(first + count, team.size);
    visit(cuts(first), cuts(end) - cuts(first));
    if (first + count > end)
        visit(cuts(0), cuts(first + count - end) - cuts(0));
}

// In each round the blocks from `near` to `far` ahead of a member go to the one `near` ahead, for
// which they are the first. Rounds count from 0.
struct Skip {
    Skip(const Team& team, unsigned round)
        : far(((team.size - 1) >> round) + 1), near((far + 1) / 2),
          ahead(team.at((team.self + near) % team.size)),
          behind(team.at((team.self + team.size - near) % team.size))
    {}

    std::size_t far;
    std::size_t near;
    Rank ahead;
    Rank behind;
};

unsigned rounds_for(const Team& team)
{
    return static_cast<unsigned>(std::bit_width(team.size - 1));
}

} // namespace

Task reduce_scatter_among(Lane& lane, const Team& team, const Cuts& cuts, Operand own, Operand work)
{
    // In a team of an odd size, the first round leaves one block alone.
    for_each_extent(
        team, cuts, team.self + team.size / 2, team.size % 2,
        [&](std::size_t at, std::size_t size) { (work + at).copy_from(own + at, size); });

    for (unsigned round = 0; round < rounds_for(team); ++round, own = work) {
        const Skip skip{team, round};
        for_each_extent(
            team, cuts, team.self + skip.near, skip.far - skip.near,
            [&](std::size_t at, std::size_t size) { lane.send(skip.ahead, own + at, size); });
        for_each_extent(team, cuts, team.self, skip.far - skip.near,
                        [&](std::size_t at, std::size_t size) {
                            lane.receive_reducing(skip.behind, work + at, own + at, size);
                        });
        co_await lane.round();
    }
}

Task allgather_among(Lane& lane, const Team& team, const Cuts& cuts, Operand data)
{
    for (unsigned round = rounds_for(team); round-- > 0;) {
        const Skip skip{team, round};
        for_each_extent(
            team, cuts, team.self, skip.far - skip.near,
            [&](std::size_t at, std::size_t size) { lane.send(skip.behind, data + at, size); });
        for_each_extent(
            team, cuts, team.self + skip.near, skip.far - skip.near,
            [&](std::size_t at, std::size_t size) { lane.receive(skip.ahead, data + at, size); });
        co_await lane.round();
    }
}

Task broadcast_through(Lane& lane, const Family& family, Operand data, std::size_t size)
{
    if (family.parent) {
        lane.receive(*family.parent, data, size);
        co_await lane.round();
    }
    for (const Rank child : family.children())
        lane.send(child, data, size);
    co_await lane.round();
}

Task reduce_through(Lane& lane, const Family& family, Operand own, Operand work, std::size_t size)
{
    // One at a time, so that the order is the same in every run. The nearest are ready first.
    for (std::size_t child = family.child_count; child-- > 0; own = work) {
        lane.receive_reducing(family.places[child], work, own, size);
        co_await lane.round();
    }
    if (!family.parent)
        work.copy_from(own, size);
    else
        lane.send(*family.parent, own, size);
    co_await lane.round();
}

} // namespace weft::coll
