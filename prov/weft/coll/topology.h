// Which members of a group share a host, and the subgroups and trees that follow from that.
#pragma once

#include "coll/tags.h"

#include <array>
#include <functional>
#include <optional>
#include <span>
#include <vector>

namespace weft::coll {

// Equal for members that reach each other through shared memory.
using HostId = std::uint64_t;

// Some of the members, in an order that they all agree on.
struct Subgroup {
    std::size_t size;
    std::size_t self;
    std::function<Rank(std::size_t index)> at;
};

// One member's place in a tree.
struct TreeNode {
    std::span<const Rank> children() const { return {child_ranks.data(), child_count}; }

    std::optional<Rank> parent;
    std::array<Rank, 4> child_ranks{};
    std::size_t child_count = 0;
};

// One step of an allreduce: a member sends its payload as it stands, and then combines another's.
struct Step {
    enum class Combine : std::uint8_t { nothing, after_own, before_own, replace_own };

    Rank partner;
    bool sends;
    Combine combine;
};

// A member's position counts the members host by host. In a group with only one host, each counts
// as a host of its own, so that no algorithm needs a second form for that.
class Topology {
public:
    Topology(std::span<const HostId> hosts, Rank self);

    Rank size() const { return static_cast<Rank>(ranks_.size()); }
    Rank self() const { return self_; }
    bool is_on_one_host() const { return is_on_one_host_; }

    Rank rank_at(std::size_t position) const { return ranks_[position]; }
    std::size_t position_of(Rank rank) const { return positions_[rank]; }

    std::size_t host_count() const { return host_starts_.size() - 1; }
    std::size_t own_host() const { return own_host_; }
    // The position of its first member. For host_count(), the end.
    std::size_t host_start(std::size_t host) const { return host_starts_[host]; }
    std::size_t host_size(std::size_t host) const
    {
        return host_start(host + 1) - host_start(host);
    }
    // Each size that occurs, once.
    std::span<const std::size_t> host_sizes() const { return host_sizes_; }

    // The members of this host, and the first of every host.
    Subgroup locals() const;
    Subgroup leaders() const;

    // Binary trees. The first enters each host once, and the second stays within this one.
    TreeNode tree_under(Rank root) const;
    TreeNode tree_under_leader() const;

    // Up a tree within each host, recursive doubling between the hosts, and back down. Both sides
    // of an exchange combine in the same order, so all get the same bits.
    std::span<const Step> allreduce_steps() const { return steps_; }

private:
    void plan_allreduce();
    std::size_t host_of(Rank rank) const;

    Rank self_;
    bool is_on_one_host_;
    std::vector<Rank> ranks_;
    std::vector<Rank> positions_;
    std::vector<Rank> host_starts_;
    std::vector<std::size_t> host_sizes_;
    std::size_t own_host_;
    std::vector<Step> steps_;
};

} // namespace weft::coll
