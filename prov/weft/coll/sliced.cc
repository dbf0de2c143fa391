// The operations on one buffer that is the same for all members.
#include "coll/algorithms.h"
#include "coll/patterns.h"

namespace weft::coll {

namespace {

// The longest messages that their links send without asking.
constexpr std::size_t piece_within_host = 64_KiB;
constexpr std::size_t piece_between_hosts = 256_KiB;
// Where both sides send at once, longer pieces repay the asking. A tree would only fill later.
constexpr std::size_t piece_swapped_between_hosts = 512_KiB;

// In whole elements. An allreduce cuts each into a piece for every member.
std::size_t slice_size(const Call& call, const Roster& roster)
{
    const std::size_t element = call.reducer.element_size;
    const bool is_allreduce = call.kind == Kind::allreduce;
    const std::size_t piece = roster.is_on_one_host() ? piece_within_host
                              : is_allreduce          ? piece_swapped_between_hosts
                                                      : piece_between_hosts;
    const std::size_t elements = std::max<std::size_t>(piece / element, 1);
    const std::size_t pieces = is_allreduce ? roster.size() : 1;
    return std::min(elements * pieces, call.size / element) * element;
}

// Those of one lane.
class Slices {
public:
    explicit Slices(const Lane& lane)
        : total_(lane.call().size), each_(slice_size(lane.call(), lane.roster())),
          start_(lane.number() * each_)
    {}

    bool has_more() const { return start_ < total_; }
    void next() { start_ += most_lanes * each_; }
    std::size_t start() const { return start_; }
    std::size_t size() const { return std::min(each_, total_ - start_); }

private:
    std::size_t total_;
    std::size_t each_;
    std::size_t start_;
};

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

// Each host reduces the slice and deals it out to its members. Those that own the same elements,
// one on each host, then reduce these among themselves. So no member sends more than twice the
// slice, and nothing crosses the network twice for one host.
Task allreduce_slice(Lane& lane, Operand source, Operand result, std::size_t elements)
{
    const Roster& roster = lane.roster();
    const std::size_t element_size = lane.call().reducer.element_size;
    const Team neighbours = roster.neighbours();
    const Shares shares{elements, neighbours.size};
    const Cuts local_cuts = [&](std::size_t index) { return shares.start(index) * element_size; };
    if (neighbours.size > 1) {
        co_await reduce_scatter_among(lane, neighbours, local_cuts, source, result);
        source = result;
    }

    // On hosts of other sizes, the owners change in the middle of this member's share.
    std::size_t first = shares.start(neighbours.self);
    std::size_t end = first;
    const Team owners{roster.host_count(), roster.own_host(), [&](std::size_t host) {
                          return roster.rank_at(
                              roster.host_start(host) +
                              Shares{elements, roster.host_size(host)}.owner_of(first));
                      }};
    const Cuts cuts = [&](std::size_t host) {
        return (first + Shares{end - first, owners.size}.start(host)) * element_size;
    };
    for (; first < shares.start(neighbours.self + 1); first = end) {
        end = elements;
        for (const std::size_t host_size : roster.host_sizes()) {
            const Shares theirs{elements, host_size};
            end = std::min(end, theirs.start(theirs.owner_of(first) + 1));
        }
        co_await reduce_scatter_among(lane, owners, cuts, source, result);
        co_await allgather_among(lane, owners, cuts, result);
    }

    co_await allgather_among(lane, neighbours, local_cuts, result);
}

} // namespace

unsigned lanes_for_slices(const Call& call, const Roster& roster)
{
    const std::size_t each = slice_size(call, roster);
    unsigned lanes = 1;
    while (lanes < most_lanes && lanes * each < call.size)
        ++lanes;
    return lanes;
}

Task allreduce(Lane& lane)
{
    const Call& call = lane.call();
    for (Slices slices{lane}; slices.has_more(); slices.next()) {
        co_await allreduce_slice(lane, call.source + slices.start(), call.result + slices.start(),
                                 slices.size() / call.reducer.element_size);
    }
}

Task broadcast(Lane& lane)
{
    const Family family = lane.roster().family_under(lane.call().root);
    for (Slices slices{lane}; slices.has_more(); slices.next())
        co_await broadcast_through(lane, family, lane.call().result + slices.start(),
                                   slices.size());
}

Task reduce(Lane& lane)
{
    const Call& call = lane.call();
    const Family family = lane.roster().family_under(call.root);
    for (Slices slices{lane}; slices.has_more(); slices.next()) {
        const Operand work = family.parent
                                 ? lane.scratch(family.child_count > 0 ? slices.size() : 0)
                                 : call.result + slices.start();
        co_await reduce_through(lane, family, call.source + slices.start(), work, slices.size());
    }
}

} // namespace weft::coll
