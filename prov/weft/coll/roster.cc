#include "coll/roster.h"

#include <algorithm>
#include <numeric>
#include <unordered_map>

namespace weft::coll {

namespace {

// Adds the team's own place in a binary tree whose top is the member at `head`.
void add_relatives(Family& family, const Team& team, std::size_t head)
{
    const std::size_t self = (team.self + team.size - head) % team.size;
    const auto at = [&](std::size_t index) { return team.at((head + index) % team.size); };
    if (self > 0)
        family.parent = at((self - 1) / 2);
    for (std::size_t child = 2 * self + 1; child <= 2 * self + 2 && child < team.size; ++child)
        family.places[family.child_count++] = at(child);
}

} // namespace

Roster::Roster(std::span<const HostId> hosts, Rank self)
    : self_(self), is_on_one_host_(std::equal(hosts.begin() + 1, hosts.end(), hosts.begin())),
      ranks_(hosts.size()), positions_(hosts.size())
{
    // Hosts go by their lowest rank, so that the order of a reduction is the same in every run.
    std::unordered_map<HostId, Rank> lowest;
    std::vector<Rank> leader(size());
    for (Rank rank = 0; rank < size(); ++rank)
        leader[rank] = is_on_one_host_ ? rank : lowest.try_emplace(hosts[rank], rank).first->second;

    std::iota(ranks_.begin(), ranks_.end(), 0);
    std::stable_sort(ranks_.begin(), ranks_.end(),
                     [&](Rank a, Rank b) { return leader[a] < leader[b]; });
    for (Rank position = 0; position < size(); ++position) {
        positions_[ranks_[position]] = position;
        if (leader[ranks_[position]] == ranks_[position])
            host_starts_.push_back(position);
    }
    host_starts_.push_back(size());
    own_host_ = host_of(self);

    for (std::size_t host = 0; host < host_count(); ++host) {
        if (std::find(host_sizes_.begin(), host_sizes_.end(), host_size(host)) == host_sizes_.end())
            host_sizes_.push_back(host_size(host));
    }
}

std::size_t Roster::host_of(Rank rank) const
{
    return std::upper_bound(host_starts_.begin(), host_starts_.end(), positions_[rank]) -
           host_starts_.begin() - 1;
}

Team Roster::neighbours() const
{
    return {host_size(own_host_), position_of(self_) - host_start(own_host_),
            [this](std::size_t index) { return rank_at(host_start(own_host_) + index); }};
}

Team Roster::leaders() const
{
    return {host_count(), own_host_,
            [this](std::size_t host) { return rank_at(host_start(host)); }};
}

Family Roster::family_under(Rank root) const
{
    const std::size_t roots_host = host_of(root);
    const Team heads{host_count(), own_host_, [&](std::size_t host) {
                         return host == roots_host ? root : rank_at(host_start(host));
                     }};
    const Rank head = heads.at(own_host_);

    Family family;
    if (head == self_)
        add_relatives(family, heads, roots_host);
    add_relatives(family, neighbours(), position_of(head) - host_start(own_host_));
    return family;
}

Family Roster::family_under_leader() const
{
    Family family;
    add_relatives(family, neighbours(), 0);
    return family;
}

} // namespace weft::coll
