// The collectives whose buffer has the same size at all members.
#include "coll/algorithms.h"

namespace weft::coll {
namespace {

// The longest messages that their links send eagerly.
constexpr std::size_t piece_within_host = 64_KiB;
constexpr std::size_t piece_between_hosts = 256_KiB;
// Where both sides send at once, longer pieces repay a rendezvous. A tree would only fill later.
constexpr std::size_t piece_swapped = 512_KiB;

// A segment has whole elements. An allreduce cuts it into a piece for every member.
std::size_t segment_size(const Args& args, const Topology& topology)
{
    const std::size_t element = args.reducer.element_size;
    const bool is_allreduce = args.coll == FI_ALLREDUCE;
    const std::size_t eager = topology.is_on_one_host() ? piece_within_host : piece_between_hosts;
    const bool is_long = !topology.is_on_one_host() || args.size / topology.size() >= piece_swapped;
    const std::size_t piece = is_allreduce && is_long ? piece_swapped : eager;
    const std::size_t elements = std::max<std::size_t>(piece / element, 1);
    const std::size_t pieces = is_allreduce ? topology.size() : 1;
    return std::min(elements * pieces, args.size / element) * element;
}

// Elements dealt out as evenly as they can be.
struct Shares {
    std::size_t start(std::size_t index) const { return index * elements / owners; }
    std::size_t owner_of(std::size_t element) const
    {
        return ((element + 1) * owners - 1) / elements;
    }

    std::size_t elements;
    std::size_t owners;
};

// Each host reduces the segment and deals it out to its members. Those that own the same elements,
// one on each host, then reduce these among themselves. So no member sends more than twice the
// segment, and nothing crosses the network twice for one host.
Task allreduce_segment(Schedule& schedule, BufferRef source, BufferRef result, std::size_t elements)
{
    const Topology& topology = schedule.topology();
    const std::size_t element_size = schedule.args().reducer.element_size;
    const Subgroup locals = topology.locals();
    const Shares shares{elements, locals.size};
    const Offsets local_offsets = [&](std::size_t index) {
        return shares.start(index) * element_size;
    };
    if (locals.size > 1) {
        co_await circulant_reduce_scatter(schedule, locals, local_offsets, source, result);
        source = result;
    }

    // On hosts of other sizes, the owners change in the middle of this member's share.
    std::size_t first = shares.start(locals.self);
    std::size_t end = first;
    const Subgroup owners{topology.host_count(), topology.own_host(), [&](std::size_t host) {
                              return topology.rank_at(
                                  topology.host_start(host) +
                                  Shares{elements, topology.host_size(host)}.owner_of(first));
                          }};
    const Offsets offsets = [&](std::size_t host) {
        return (first + Shares{end - first, owners.size}.start(host)) * element_size;
    };
    for (; first < shares.start(locals.self + 1); first = end) {
        end = elements;
        for (const std::size_t host_size : topology.host_sizes()) {
            const Shares theirs{elements, host_size};
            end = std::min(end, theirs.start(theirs.owner_of(first) + 1));
        }
        co_await circulant_reduce_scatter(schedule, owners, offsets, source, result);
        co_await circulant_allgather(schedule, owners, offsets, result);
    }

    co_await circulant_allgather(schedule, locals, local_offsets, result);
}

// Runs `algorithm` on each of this schedule's segments, with its offset and size.
Task for_each_segment(Schedule& schedule, std::function<Task(std::size_t, std::size_t)> algorithm)
{
    const std::size_t total = schedule.args().size;
    const std::size_t each = segment_size(schedule.args(), schedule.topology());
    for (std::size_t at = schedule.channel() * each; at < total; at += pipeline_depth * each)
        co_await algorithm(at, std::min(each, total - at));
}

} // namespace

std::size_t segments_in_flight(const Args& args, const Topology& topology)
{
    const std::size_t segment = segment_size(args, topology);
    return segment == 0 ? 1 : std::min<std::size_t>((args.size - 1) / segment + 1, pipeline_depth);
}

Task allreduce(Schedule& schedule)
{
    return for_each_segment(schedule, [&schedule](std::size_t at, std::size_t size) {
        const Args& args = schedule.args();
        return allreduce_segment(schedule, args.source + at, args.result + at,
                                 size / args.reducer.element_size);
    });
}

Task broadcast(Schedule& schedule)
{
    const TreeNode node = schedule.topology().tree_under(schedule.args().root);
    return for_each_segment(schedule, [&schedule, node](std::size_t at, std::size_t size) {
        return tree_broadcast(schedule, node, schedule.args().result + at, size);
    });
}

Task reduce(Schedule& schedule)
{
    const TreeNode node = schedule.topology().tree_under(schedule.args().root);
    return for_each_segment(schedule, [&schedule, node](std::size_t at, std::size_t size) {
        const Args& args = schedule.args();
        const BufferRef work =
            node.parent ? schedule.scratch(node.child_count > 0 ? size : 0) : args.result + at;
        return tree_reduce(schedule, node, args.source + at, work, size);
    });
}

} // namespace weft::coll
