// The operations with a block for each member.
#include "coll/algorithms.h"
#include "coll/patterns.h"

namespace weft::coll {

namespace {

// Up to this size, saving messages is worth passing blocks on through other members.
constexpr std::size_t largest_relayed_block = 2_KiB;
constexpr Rank most_members_without_relaying = 4;

// That a member exchanges with at a time, when it does so with all.
constexpr Rank partners_per_round = 32;

bool should_relay(const Blocks& blocks, Rank members)
{
    return members > most_members_without_relaying &&
           blocks.start(members) / members <= largest_relayed_block;
}

// A member's place in a binomial tree over a lineup that starts with the root. Its own block comes
// first, and then those of each child's subtree.
class Subtree {
public:
    Subtree(Lane& lane, Operand roots_buffer)
        : members_(lane.roster().size()),
          lineup_(lane.line_up(lane.roster().position_of(lane.call().root), roots_buffer)),
          self_((lane.roster().position_of(lane.roster().self()) + members_ -
                 lane.roster().position_of(lane.call().root)) %
                members_),
          end_(is_top() ? members_ : std::min(self_ + (self_ & -self_), members_)),
          data_(is_top() ? lineup_.whole() : lane.scratch(size()))
    {}

    bool is_top() const { return self_ == 0; }
    Rank parent() const { return lineup_.rank_at(self_ & (self_ - 1)); }
    Operand data() const { return data_; }
    std::size_t size() const { return offset_of(end_); }

    void for_each_child(auto visit) const
    {
        for (std::size_t distance = 1; self_ + distance < end_; distance *= 2) {
            const std::size_t start = offset_of(self_ + distance);
            visit(lineup_.rank_at(self_ + distance), data_ + start,
                  offset_of(std::min(self_ + 2 * distance, end_)) - start);
        }
    }

private:
    std::size_t offset_of(std::size_t index) const
    {
        return lineup_.start(index) - lineup_.start(self_);
    }

    std::size_t members_;
    Lineup& lineup_;
    std::size_t self_;
    std::size_t end_;
    Operand data_;
};

// Calls `exchange` with each distance to another member, a round's worth at a time.
Task with_all_others(Lane& lane, const std::function<void(Rank distance)>& exchange)
{
    for (Rank distance = 1; distance < lane.roster().size(); ++distance) {
        exchange(distance);
        if (distance % partners_per_round == 0)
            co_await lane.round();
    }
    co_await lane.round();
}

// Bruck's: the block for the member at distance d travels by the powers of two that make up d.
Task alltoall_by_relaying(Lane& lane)
{
    const Call& call = lane.call();
    const std::size_t members = lane.roster().size();
    const std::size_t self = lane.roster().self();
    const std::size_t block = call.blocks.size(0);
    const Operand held = lane.scratch(2 * members * block);
    const Operand outgoing = held + members * block;
    const Operand incoming = outgoing + members / 2 * block;

    for (std::size_t distance = 0; distance < members; ++distance)
        (held + distance * block)
            .copy_from(call.source + (self + distance) % members * block, block);

    for (std::size_t bit = 1; bit < members; bit *= 2) {
        std::size_t size = 0;
        for (std::size_t distance = bit; distance < members;
             distance = (distance + 1) | bit, size += block)
            (outgoing + size).copy_from(held + distance * block, block);
        lane.send(static_cast<Rank>((self + bit) % members), outgoing, size);
        lane.receive(static_cast<Rank>((self + members - bit) % members), incoming, size);
        co_await lane.round();
        size = 0;
        for (std::size_t distance = bit; distance < members;
             distance = (distance + 1) | bit, size += block)
            (held + distance * block).copy_from(incoming + size, block);
    }

    for (std::size_t distance = 0; distance < members; ++distance)
        (call.result + (self + members - distance) % members * block)
            .copy_from(held + distance * block, block);
}

} // namespace

// Within each host, then between their leaders, who pass on what is new.
Task allgather(Lane& lane)
{
    const Call& call = lane.call();
    const Roster& roster = lane.roster();
    (call.result + call.blocks.start(roster.self()))
        .copy_from(call.source, call.blocks.size(roster.self()));

    Lineup& lineup = lane.line_up(0, call.result);
    const Team neighbours = roster.neighbours();
    const Team leaders = roster.leaders();
    const Cuts by_member = [&](std::size_t index) {
        return lineup.start(roster.host_start(leaders.self) + index);
    };
    const Cuts by_host = [&](std::size_t host) { return lineup.start(roster.host_start(host)); };
    co_await allgather_among(lane, neighbours, by_member, lineup.whole());
    if (neighbours.self == 0)
        co_await allgather_among(lane, leaders, by_host, lineup.whole());

    const Family family = roster.family_under_leader();
    const std::size_t after_own = by_host(leaders.self + 1);
    co_await broadcast_through(lane, family, lineup.whole(), by_host(leaders.self));
    co_await broadcast_through(lane, family, lineup.whole() + after_own,
                               by_host(leaders.size) - after_own);
}

// Each host reduces to its leader, who gets that host's blocks from the others and hands them out.
Task reduce_scatter(Lane& lane)
{
    const Call& call = lane.call();
    const Roster& roster = lane.roster();
    Lineup& lineup = lane.line_up(0, call.source);
    const std::size_t size = lineup.start(roster.size());
    const Family family = roster.family_under_leader();
    const Team neighbours = roster.neighbours();
    const Operand work = lane.scratch(family.parent && family.child_count == 0 ? 0 : size);

    if (neighbours.size > 1)
        co_await reduce_through(lane, family, lineup.whole(), work, size);
    if (family.parent) {
        lane.receive(neighbours.at(0), call.result, call.blocks.size(roster.self()));
    } else {
        const Team leaders = roster.leaders();
        const Cuts by_host = [&](std::size_t host) {
            return lineup.start(roster.host_start(host));
        };
        const Operand own = neighbours.size > 1 ? work : lineup.whole();
        co_await reduce_scatter_among(lane, leaders, by_host, own, work);

        const auto block_of = [&](Rank rank) {
            return work + lineup.start(roster.position_of(rank));
        };
        for (std::size_t index = 1; index < neighbours.size; ++index) {
            const Rank rank = neighbours.at(index);
            lane.send(rank, block_of(rank), call.blocks.size(rank));
        }
        call.result.copy_from(block_of(roster.self()), call.blocks.size(roster.self()));
    }
    co_await lane.round();
}

Task gather(Lane& lane)
{
    const Call& call = lane.call();
    const Rank members = lane.roster().size();
    const Rank self = lane.roster().self();
    const std::size_t own_size = call.blocks.size(self);
    if (self == call.root)
        (call.result + call.blocks.start(self)).copy_from(call.source, own_size);

    if (should_relay(call.blocks, members)) {
        const Subtree subtree{lane, call.result};
        subtree.for_each_child(
            [&](Rank child, Operand place, std::size_t size) { lane.receive(child, place, size); });
        co_await lane.round();
        if (subtree.is_top())
            co_return;
        subtree.data().copy_from(call.source, own_size);
        lane.send(subtree.parent(), subtree.data(), subtree.size());
    } else if (self == call.root) {
        const std::function<void(Rank)> exchange = [&](Rank distance) {
            const Rank other = (self + distance) % members;
            lane.receive(other, call.result + call.blocks.start(other), call.blocks.size(other));
        };
        co_await with_all_others(lane, exchange);
    } else {
        lane.send(call.root, call.source, own_size);
    }
    co_await lane.round();
}

Task scatter(Lane& lane)
{
    const Call& call = lane.call();
    const Rank members = lane.roster().size();
    const Rank self = lane.roster().self();
    const std::size_t own_size = call.blocks.size(self);
    if (self == call.root)
        call.result.copy_from(call.source + call.blocks.start(self), own_size);

    if (should_relay(call.blocks, members)) {
        const Subtree subtree{lane, call.source};
        if (!subtree.is_top()) {
            lane.receive(subtree.parent(), subtree.data(), subtree.size());
            co_await lane.round();
            call.result.copy_from(subtree.data(), own_size);
        }
        subtree.for_each_child(
            [&](Rank child, Operand place, std::size_t size) { lane.send(child, place, size); });
    } else if (self == call.root) {
        const std::function<void(Rank)> exchange = [&](Rank distance) {
            const Rank other = (self + distance) % members;
            lane.send(other, call.source + call.blocks.start(other), call.blocks.size(other));
        };
        co_await with_all_others(lane, exchange);
    } else {
        lane.receive(call.root, call.result, own_size);
    }
    co_await lane.round();
}

Task alltoall(Lane& lane)
{
    const Call& call = lane.call();
    const Rank members = lane.roster().size();
    const Rank self = lane.roster().self();
    if (call.blocks.is_even() && should_relay(call.blocks, members)) {
        co_await alltoall_by_relaying(lane);
        co_return;
    }

    Operand source = call.source;
    if (source == call.result) {
        source = lane.scratch(call.blocks.start(members));
        source.copy_from(call.source, call.blocks.start(members));
    }
    (call.result + call.result_blocks.start(self))
        .copy_from(source + call.blocks.start(self), call.blocks.size(self));

    const std::function<void(Rank)> exchange = [&](Rank distance) {
        const Rank to = (self + distance) % members;
        const Rank from = (self + members - distance) % members;
        lane.send(to, source + call.blocks.start(to), call.blocks.size(to));
        lane.receive(from, call.result + call.result_blocks.start(from),
                     call.result_blocks.size(from));
    };
    co_await with_all_others(lane, exchange);
}

} // namespace weft::coll
