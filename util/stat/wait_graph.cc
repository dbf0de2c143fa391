#include "wait_graph.h"

#include "labels.h"
#include "mpi_tags.h"

#include <algorithm>
#include <map>
#include <numeric>
#include <set>
#include <utility>

namespace weft::stat {
namespace {

using NodeState = WaitNode::State;

std::string node_name(const Process& process)
{
    const std::string pid = "pid " + std::to_string(process.pid);
    return process.rank
               ? "rank " + std::to_string(*process.rank) + " on " + process.host + " (" + pid + ')'
               : pid + " on " + process.host;
}

// `waiting` is a receive of the owner, or a message that holds up the owner's send.
Wait wait_for(const Waiting& waiting, const Process& owner, const Queues& queues,
              std::optional<std::size_t> target)
{
    if (waiting.is(page::Waiting::is_collective)) {
        std::string all;
        for (const Collective& collective : queues.collectives)
            all += (all.empty() ? "" : " and ") + describe(collective, owner);
        return {Wait::Kind::collective, all.empty() ? "a collective of weft's" : all, target};
    }
    if (const auto collective = collective_behind(waiting, owner.mpi))
        return {collective->is_blocking ? Wait::Kind::blocking_collective : Wait::Kind::collective,
                collective->text(), target};
    if (waiting.is(page::Waiting::is_send))
        return {Wait::Kind::unseen_send, "a send", target};
    if (waiting.is(page::Waiting::is_message))
        return {Wait::Kind::send, "a send with " + short_tag_of(waiting, owner), target};
    return {Wait::Kind::receive,
            (target ? "a receive with " : "a receive from any rank with ") +
                short_tag_of(waiting, owner),
            target};
}

class GraphBuilder {
public:
    explicit GraphBuilder(const Sample& sample) : sample_(sample) {}

    WaitGraph build() &&
    {
        add_processes();
        for (std::size_t node = 0; node < endpoints_of_.size(); ++node)
            add_waits(node);
        check_channels();
        find_jobs();
        add_absent_ranks();
        spread_releases();
        return std::move(nodes_);
    }

private:
    void add_processes()
    {
        std::map<std::tuple<std::string_view, pid_t, std::optional<long>>, std::size_t> known;
        for (const Endpoint& endpoint : sample_) {
            const Process& process = endpoint.process;
            const auto [place, is_new] =
                known.try_emplace({process.host, process.pid, process.rank}, nodes_.size());
            if (is_new) {
                nodes_.push_back({&process, node_name(process)});
                endpoints_of_.emplace_back();
            }
            node_of_endpoint_.push_back(place->second);
            endpoints_of_[place->second].push_back(&endpoint);
        }
    }

    // Adds one for a peer that is not in the sample.
    std::size_t node_for(const PeerName& peer)
    {
        if (peer.endpoint)
            return node_of_endpoint_[*peer.endpoint];
        const auto [place, is_new] = missing_.try_emplace(
            peer.id().empty() ? std::string_view(peer.name) : peer.id(), nodes_.size());
        if (is_new)
            nodes_.push_back({nullptr, describe(peer)});
        return place->second;
    }

    void add_waits(std::size_t node)
    {
        Activity activity = Activity::away;
        std::vector<Wait> waits;
        for (const Endpoint* endpoint : endpoints_of_[node]) {
            if (!endpoint->queues) {
                nodes_[node].state = NodeState::silent;
                return;
            }
            const Queues& queues = *endpoint->queues;
            activity = std::max(activity, queues.activity);
            add_receives(endpoint->process, queues, waits);
            for (const Waiting& send : queues.sends)
                if (!add_send(node, send, queues, waits))
                    activity = Activity::moving;
            if (queues.activity == Activity::probing)
                waits.push_back({Wait::Kind::other, "a probe", {}});
            if (queues.receive_count > queues.receives.size() ||
                queues.send_count > queues.sends.size())
                waits.push_back({Wait::Kind::other, "more operations than are listed", {}});
        }
        std::ranges::stable_sort(waits, {}, &Wait::kind);
        // Nothing else that it has posted can get a process out of a blocking collective.
        if (!waits.empty() && waits.front().kind == Wait::Kind::blocking_collective)
            std::erase_if(waits, [](const Wait& wait) {
                return wait.kind > Wait::Kind::blocking_collective &&
                       wait.kind < Wait::Kind::unseen_send;
            });
        nodes_[node].state = activity == Activity::moving ? NodeState::moving
                             : activity == Activity::away ? NodeState::away
                             : waits.empty()              ? NodeState::idle
                                                          : NodeState::blocked;
        nodes_[node].waits = std::move(waits);
    }

    void add_receives(const Process& owner, const Queues& queues, std::vector<Wait>& waits)
    {
        // A process is likelier to block in its latest than in one that it has posted ahead.
        for (auto receive = queues.receives.rbegin(); receive != queues.receives.rend();
             ++receive) {
            // MPI libraries keep these posted for their own messages.
            if (owner.mpi != Mpi::none && !receive->peer && !receive->is(page::Waiting::is_tagged))
                continue;
            waits.push_back(
                wait_for(*receive, owner, queues,
                         receive->peer ? std::optional{node_for(*receive->peer)} : std::nullopt));
        }
    }

    // Only its receiver knows the tag of a send. Returns false if that has taken it meanwhile.
    bool add_send(std::size_t node, const Waiting& send, const Queues& queues,
                  std::vector<Wait>& waits)
    {
        if (!send.peer)
            return false;
        const Process& owner = *nodes_[node].process;
        const std::size_t target = node_for(*send.peer);
        if (!sends_added_.emplace(node, target).second)
            return true;
        const std::size_t before = waits.size();
        bool has_seen_all = target < endpoints_of_.size();
        if (has_seen_all) {
            for (const Endpoint* receiver : endpoints_of_[target]) {
                const std::optional<Queues>& theirs = receiver->queues;
                has_seen_all &= theirs && theirs->message_count <= theirs->messages.size();
                if (!theirs)
                    continue;
                for (const Waiting& message : theirs->messages)
                    if (message.is(page::Waiting::is_with_sender) && message.peer &&
                        message.peer->endpoint &&
                        node_of_endpoint_[*message.peer->endpoint] == node)
                        waits.push_back(wait_for(message, owner, queues, target));
            }
        }
        if (!has_seen_all)
            waits.push_back(wait_for(send, owner, queues, target));
        return waits.size() > before;
    }

    // Hosts are read at different times. The readings of two processes fit together only if each
    // has received just what the other has sent.
    void check_channels()
    {
        std::map<std::pair<std::size_t, std::size_t>, std::array<std::uint64_t, 2>> channels;
        std::vector<bool> lacks_rows(nodes_.size());
        for (std::size_t index = 0; index < sample_.size(); ++index) {
            const std::size_t node = node_of_endpoint_[index];
            if (sample_[index].peers.size() >= page::most_rows)
                lacks_rows[node] = true;
            for (const Peer& peer : sample_[index].peers) {
                if (!peer.who.endpoint)
                    continue;
                const std::size_t other = node_of_endpoint_[*peer.who.endpoint];
                channels[{node, other}][0] += peer.counts["messages_sent"];
                channels[{other, node}][1] += peer.counts["messages_received"];
            }
        }
        for (const auto& [ends, counts] : channels) {
            const auto [sent, received] = counts;
            const std::size_t behind = sent > received ? ends.second : ends.first;
            const bool is_uncounted = lacks_rows[behind] && std::min(sent, received) == 0;
            if (sent != received && !is_uncounted && nodes_[behind].state == NodeState::blocked)
                nodes_[behind].state = NodeState::moving;
        }
    }

    std::size_t job_of(std::size_t node)
    {
        while (jobs_[node] != node)
            node = jobs_[node] = jobs_[jobs_[node]];
        return node;
    }

    // Ranks say nothing of this, since a host may run several jobs. Processes are of one job if
    // they know each other, or their launcher says so.
    void find_jobs()
    {
        std::vector<std::pair<std::size_t, std::size_t>> ties;
        std::map<std::string_view, std::size_t> by_launcher;
        std::map<std::string_view, std::size_t> by_id;
        for (std::size_t index = 0; index < sample_.size(); ++index) {
            const Endpoint& endpoint = sample_[index];
            const std::size_t node = node_of_endpoint_[index];
            const auto tie_by = [&](auto& known, std::string_view key) {
                if (!key.empty())
                    ties.emplace_back(node, known.try_emplace(key, node).first->second);
            };
            tie_by(by_launcher, endpoint.process.job);
            tie_by(by_id, endpoint.id);
            if (endpoint.queues)
                tie_by(by_id, endpoint.queues->first_peer);
            for (const Peer& peer : endpoint.peers)
                if (peer.is_connected)
                    ties.emplace_back(node, node_for(peer.who));
        }
        for (std::size_t node = 0; node < nodes_.size(); ++node)
            for (const Wait& wait : nodes_[node].waits)
                ties.emplace_back(node, wait.target.value_or(node));

        jobs_.resize(nodes_.size());
        std::iota(jobs_.begin(), jobs_.end(), 0);
        for (const auto& [one, other] : ties) {
            const std::size_t first = job_of(one);
            const std::size_t second = job_of(other);
            jobs_[std::max(first, second)] = std::min(first, second);
        }
        for (std::size_t node = 0; node < nodes_.size(); ++node)
            nodes_[node].job = job_of(node);
    }

    // One node stands for all that a job may have beyond the sample, any of which may yet send.
    void add_absent_ranks()
    {
        // A job that has spawned has several worlds.
        using World = std::tuple<std::size_t, std::string_view, std::optional<long>>;
        std::map<World, std::set<long>> worlds;
        for (const WaitNode& node : nodes_) {
            if (const Process* process = node.process) {
                std::set<long>& ranks = worlds[{node.job, process->job, process->job_size}];
                if (process->rank && process->rank < process->job_size)
                    ranks.insert(*process->rank);
            }
        }
        for (const auto& [world, ranks] : worlds)
            if (const auto& [job, name, size] = world; size != std::ssize(ranks))
                nodes_.push_back({nullptr, "any other process", NodeState::missing, job});
    }

    void spread_releases()
    {
        std::vector<std::vector<std::size_t>> waiters(nodes_.size());
        std::vector<std::vector<std::size_t>> waiters_for_any(nodes_.size()); // by job
        std::vector<std::size_t> released;
        for (std::size_t node = 0; node < nodes_.size(); ++node) {
            if (nodes_[node].state != NodeState::blocked) {
                nodes_[node].released_by = node;
                released.push_back(node);
            }
            for (const Wait& wait : nodes_[node].waits)
                (wait.target ? waiters[*wait.target] : waiters_for_any[nodes_[node].job])
                    .push_back(node);
        }
        const auto release = [&](std::vector<std::size_t>& nodes, std::size_t by) {
            for (const std::size_t node : std::exchange(nodes, {})) {
                if (!nodes_[node].released_by) {
                    nodes_[node].released_by = nodes_[by].released_by;
                    released.push_back(node);
                }
            }
        };
        // Wildcards go last, so that a process is put down to one that it names if there is any.
        for (std::size_t named = 0, any = 0; any < released.size();) {
            const bool is_named = named < released.size();
            const std::size_t by = released[is_named ? named++ : any++];
            release(is_named ? waiters[by] : waiters_for_any[nodes_[by].job], by);
        }
    }

    const Sample& sample_;
    WaitGraph nodes_; // the processes first
    std::vector<std::size_t> node_of_endpoint_;
    std::vector<std::vector<const Endpoint*>> endpoints_of_; // each process
    std::map<std::string_view, std::size_t> missing_;
    std::set<std::pair<std::size_t, std::size_t>> sends_added_; // from one node to another
    std::vector<std::size_t> jobs_; // Each node leads to a lower one of its job, or to itself.
};

} // namespace

WaitGraph wait_graph_of(const Sample& sample)
{
    return GraphBuilder(sample).build();
}

} // namespace weft::stat
