// The collectives that have a block for each member.
#include "coll/algorithms.h"

namespace weft::coll {
namespace {

// Up to this size, saving messages is worth passing blocks on through other members.
constexpr std::size_t largest_forwarded_block = 2_KiB;
constexpr Rank most_members_without_forwarding = 4;

// A member that exchanges with all others does so with this many at a time.
constexpr Rank partners_per_round = 32;

bool should_forward(const Blocks& blocks, Rank members)
{
    return members > most_members_without_forwarding &&
           blocks.start(members) / members <= largest_forwarded_block;
}

// A member's place in a binomial tree over the members in host order, from the root on. Its own
// block comes first, and then those of each child's subtree.
class Subtree {
public:
    Subtree(Schedule& schedule, BufferRef roots_buffer)
        : members_(schedule.topology().size()),
          blocks_(schedule.order_by_host(schedule.topology().position_of(schedule.args().root),
                                         roots_buffer)),
          self_((schedule.topology().position_of(schedule.topology().self()) + members_ -
                 schedule.topology().position_of(schedule.args().root)) %
                members_),
          end_(is_root() ? members_ : std::min(self_ + (self_ & -self_), members_)),
          data_(is_root() ? blocks_.whole() : schedule.scratch(size()))
    {}

    bool is_root() const { return self_ == 0; }
    Rank parent() const { return blocks_.rank_at(self_ & (self_ - 1)); }
    BufferRef data() const { return data_; }
    std::size_t size() const { return offset_of(end_); }

    void for_each_child(auto visit) const
    {
        for (std::size_t distance = 1; self_ + distance < end_; distance *= 2) {
            const std::size_t start = offset_of(self_ + distance);
            visit(blocks_.rank_at(self_ + distance), data_ + start,
                  offset_of(std::min(self_ + 2 * distance, end_)) - start);
        }
    }

private:
    std::size_t offset_of(std::size_t index) const
    {
        return blocks_.start(index) - blocks_.start(self_);
    }

    std::size_t members_;
    BlocksByHost& blocks_;
    std::size_t self_;
    std::size_t end_;
    BufferRef data_;
};

// Calls `exchange` with each distance to another member, a round's worth at a time.
Task pairwise(Schedule& schedule, const std::function<void(Rank distance)>& exchange)
{
    for (Rank distance = 1; distance < schedule.topology().size(); ++distance) {
        exchange(distance);
        if (distance % partners_per_round == 0)
            co_await schedule.end_round();
    }
    co_await schedule.end_round();
}

// Bruck's: the block for the member at distance d travels by the powers of two that make up d.
Task bruck_alltoall(Schedule& schedule)
{
    const Args& args = schedule.args();
    const std::size_t members = schedule.topology().size();
    const std::size_t self = schedule.topology().self();
    const std::size_t block = args.blocks.size(0);
    const BufferRef held = schedule.scratch(2 * members * block);
    const BufferRef outgoing = held + members * block;
    const BufferRef incoming = outgoing + members / 2 * block;

    for (std::size_t distance = 0; distance < members; ++distance)
        (held + distance * block)
            .copy_from(args.source + (self + distance) % members * block, block);

    for (std::size_t bit = 1; bit < members; bit *= 2) {
        std::size_t size = 0;
        for (std::size_t distance = bit; distance < members;
             distance = (distance + 1) | bit, size += block)
            (outgoing + size).copy_from(held + distance * block, block);
        schedule.send(static_cast<Rank>((self + bit) % members), outgoing, size);
        schedule.receive(static_cast<Rank>((self + members - bit) % members), incoming, size);
        co_await schedule.end_round();
        size = 0;
        for (std::size_t distance = bit; distance < members;
             distance = (distance + 1) | bit, size += block)
            (held + distance * block).copy_from(incoming + size, block);
    }

    for (std::size_t distance = 0; distance < members; ++distance)
        (args.result + (self + members - distance) % members * block)
            .copy_from(held + distance * block, block);
}

} // namespace

// Within each host, then between their leaders, who pass on what is new.
Task allgather(Schedule& schedule)
{
    const Args& args = schedule.args();
    const Topology& topology = schedule.topology();
    (args.result + args.blocks.start(topology.self()))
        .copy_from(args.source, args.blocks.size(topology.self()));

    BlocksByHost& ordered = schedule.order_by_host(0, args.result);
    const Subgroup locals = topology.locals();
    const Subgroup leaders = topology.leaders();
    const Offsets by_member = [&](std::size_t index) {
        return ordered.start(topology.host_start(leaders.self) + index);
    };
    const Offsets by_host = [&](std::size_t host) {
        return ordered.start(topology.host_start(host));
    };
    co_await circulant_allgather(schedule, locals, by_member, ordered.whole());
    if (locals.self == 0)
        co_await circulant_allgather(schedule, leaders, by_host, ordered.whole());

    const TreeNode node = topology.tree_under_leader();
    const std::size_t after_own = by_host(leaders.self + 1);
    co_await tree_broadcast(schedule, node, ordered.whole(), by_host(leaders.self));
    co_await tree_broadcast(schedule, node, ordered.whole() + after_own,
                            by_host(leaders.size) - after_own);
}

// Each host reduces to its leader, who gets that host's blocks from the others and hands them out.
Task reduce_scatter(Schedule& schedule)
{
    const Args& args = schedule.args();
    const Topology& topology = schedule.topology();
    BlocksByHost& ordered = schedule.order_by_host(0, args.source);
    const std::size_t size = ordered.start(topology.size());
    const TreeNode node = topology.tree_under_leader();
    const Subgroup locals = topology.locals();
    const BufferRef work = schedule.scratch(node.parent && node.child_count == 0 ? 0 : size);

    if (locals.size > 1)
        co_await tree_reduce(schedule, node, ordered.whole(), work, size);
    if (node.parent) {
        schedule.receive(locals.at(0), args.result, args.blocks.size(topology.self()));
    } else {
        const Subgroup leaders = topology.leaders();
        const Offsets by_host = [&](std::size_t host) {
            return ordered.start(topology.host_start(host));
        };
        const BufferRef own = locals.size > 1 ? work : ordered.whole();
        co_await circulant_reduce_scatter(schedule, leaders, by_host, own, work);

        const auto block_of = [&](Rank rank) {
            return work + ordered.start(topology.position_of(rank));
        };
        for (std::size_t index = 1; index < locals.size; ++index) {
            const Rank rank = locals.at(index);
            schedule.send(rank, block_of(rank), args.blocks.size(rank));
        }
        args.result.copy_from(block_of(topology.self()), args.blocks.size(topology.self()));
    }
    co_await schedule.end_round();
}

Task gather(Schedule& schedule)
{
    const Args& args = schedule.args();
    const Rank members = schedule.topology().size();
    const Rank self = schedule.topology().self();
    const std::size_t own_size = args.blocks.size(self);
    if (self == args.root)
        (args.result + args.blocks.start(self)).copy_from(args.source, own_size);

    if (should_forward(args.blocks, members)) {
        const Subtree subtree{schedule, args.result};
        subtree.for_each_child([&](Rank child, BufferRef place, std::size_t size) {
            schedule.receive(child, place, size);
        });
        co_await schedule.end_round();
        if (subtree.is_root())
            co_return;
        subtree.data().copy_from(args.source, own_size);
        schedule.send(subtree.parent(), subtree.data(), subtree.size());
    } else if (self == args.root) {
        const std::function<void(Rank)> exchange = [&](Rank distance) {
            const Rank other = (self + distance) % members;
            schedule.receive(other, args.result + args.blocks.start(other),
                             args.blocks.size(other));
        };
        co_await pairwise(schedule, exchange);
    } else {
        schedule.send(args.root, args.source, own_size);
    }
    co_await schedule.end_round();
}

Task scatter(Schedule& schedule)
{
    const Args& args = schedule.args();
    const Rank members = schedule.topology().size();
    const Rank self = schedule.topology().self();
    const std::size_t own_size = args.blocks.size(self);
    if (self == args.root)
        args.result.copy_from(args.source + args.blocks.start(self), own_size);

    if (should_forward(args.blocks, members)) {
        const Subtree subtree{schedule, args.source};
        if (!subtree.is_root()) {
            schedule.receive(subtree.parent(), subtree.data(), subtree.size());
            co_await schedule.end_round();
            args.result.copy_from(subtree.data(), own_size);
        }
        subtree.for_each_child([&](Rank child, BufferRef place, std::size_t size) {
            schedule.send(child, place, size);
        });
    } else if (self == args.root) {
        const std::function<void(Rank)> exchange = [&](Rank distance) {
            const Rank other = (self + distance) % members;
            schedule.send(other, args.source + args.blocks.start(other), args.blocks.size(other));
        };
        co_await pairwise(schedule, exchange);
    } else {
        schedule.receive(args.root, args.result, own_size);
    }
    co_await schedule.end_round();
}

Task alltoall(Schedule& schedule)
{
    const Args& args = schedule.args();
    const Rank members = schedule.topology().size();
    const Rank self = schedule.topology().self();
    if (args.blocks.is_even() && should_forward(args.blocks, members)) {
        co_await bruck_alltoall(schedule);
        co_return;
    }

    BufferRef source = args.source;
    if (source == args.result) {
        source = schedule.scratch(args.blocks.start(members));
        source.copy_from(args.source, args.blocks.start(members));
    }
    (args.result + args.result_blocks.start(self))
        .copy_from(source + args.blocks.start(self), args.blocks.size(self));

    const std::function<void(Rank)> exchange = [&](Rank distance) {
        const Rank to = (self + distance) % members;
        const Rank from = (self + members - distance) % members;
        schedule.send(to, source + args.blocks.start(to), args.blocks.size(to));
        schedule.receive(from, args.result + args.result_blocks.start(from),
                         args.result_blocks.size(from));
    };
    co_await pairwise(schedule, exchange);
}

} // namespace weft::coll
