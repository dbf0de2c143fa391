#include "coll/topology.h"

#include <algorithm>
#include <bit>
#include <numeric>
#include <unordered_map>

namespace weft::coll {
namespace {

// Adds the subgroup's own place in a binary tree whose root is the member at `head`.
void add_to_tree(TreeNode& node, const Subgroup& subgroup, std::size_t head)
{
    const std::size_t self = (subgroup.self + subgroup.size - head) % subgroup.size;
    const auto at = [&](std::size_t index) { return subgroup.at((head + index) % subgroup.size); };
    if (self > 0)
        node.parent = at((self - 1) / 2);
    for (std::size_t child = 2 * self + 1; child <= 2 * self + 2 && child < subgroup.size; ++child)
        node.child_ranks[node.child_count++] = at(child);
}

} // namespace

Topology::Topology(std::span<const HostId> hosts, Rank self)
    : self_(self), is_on_one_host_(std::equal(hosts.begin() + 1, hosts.end(), hosts.begin())),
      ranks_(hosts.size()), positions_(hosts.size())
{
    // Hosts go by their lowest rank, so that the order of a reduction is the same in every run.
    std::unordered_map<HostId, Rank> lowest;
    std::vector<Rank> leader(size());
    for (Rank rank = 0; rank < size(); ++rank)
        leader[rank] = is_on_one_host_ ? rank : lowest.try_emplace(hosts[rank], rank).first->second;

    std::iota(ranks_.begin(), ranks_.end(), 0);
    std::ranges::stable_sort(ranks_, {}, [&](Rank rank) { return leader[rank]; });
    for (Rank position = 0; position < size(); ++position) {
        positions_[ranks_[position]] = position;
        if (leader[ranks_[position]] == ranks_[position])
            host_starts_.push_back(position);
    }
    host_starts_.push_back(size());
    own_host_ = host_of(self);

    for (std::size_t host = 0; host < host_count(); ++host) {
        if (std::ranges::find(host_sizes_, host_size(host)) == host_sizes_.end())
            host_sizes_.push_back(host_size(host));
    }
    plan_allreduce();
}

void Topology::plan_allreduce()
{
    using Combine = Step::Combine;
    const Subgroup local = locals();
    const Subgroup leader = leaders();
    const std::size_t paired = std::bit_floor(leader.size);

    // A binomial tree. The leaders that have no partner hang under those that have.
    std::vector<Rank> children;
    std::optional<Rank> parent;
    for (std::size_t bit = 1; bit < local.size && !parent; bit *= 2) {
        if (local.self & bit)
            parent = local.at(local.self - bit);
        else if (local.self + bit < local.size)
            children.push_back(local.at(local.self + bit));
    }
    if (!parent && leader.self >= paired)
        parent = leader.at(leader.self - paired);
    if (!parent && leader.self + paired < leader.size)
        children.push_back(leader.at(leader.self + paired));

    for (const Rank child : children)
        steps_.push_back({child, false, Combine::after_own});
    if (parent)
        steps_.push_back({*parent, true, Combine::replace_own});
    for (std::size_t bit = 1; bit < paired && !parent; bit *= 2)
        steps_.push_back({leader.at(leader.self ^ bit), true,
                          leader.self & bit ? Combine::before_own : Combine::after_own});
    for (; !children.empty(); children.pop_back())
        steps_.push_back({children.back(), true, Combine::nothing});
}

std::size_t Topology::host_of(Rank rank) const
{
    return std::ranges::upper_bound(host_starts_, positions_[rank]) - host_starts_.begin() - 1;
}

Subgroup Topology::locals() const
{
    return {host_size(own_host_), position_of(self_) - host_start(own_host_),
            [this](std::size_t index) { return rank_at(host_start(own_host_) + index); }};
}

Subgroup Topology::leaders() const
{
    return {host_count(), own_host_,
            [this](std::size_t host) { return rank_at(host_start(host)); }};
}

TreeNode Topology::tree_under(Rank root) const
{
    const std::size_t roots_host = host_of(root);
    const Subgroup heads{host_count(), own_host_, [&](std::size_t host) {
                             return host == roots_host ? root : rank_at(host_start(host));
                         }};
    const Rank head = heads.at(own_host_);

    TreeNode node;
    if (head == self_)
        add_to_tree(node, heads, roots_host);
    add_to_tree(node, locals(), position_of(head) - host_start(own_host_));
    return node;
}

TreeNode Topology::tree_under_leader() const
{
    TreeNode node;
    add_to_tree(node, locals(), 0);
    return node;
}

} // namespace weft::coll
