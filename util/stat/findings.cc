#include "findings.h"

#include "wait_graph.h"

#include <algorithm>
#include <map>
#include <span>

namespace weft::stat {
namespace {

using Nodes = std::vector<std::size_t>;

constexpr std::size_t most_details = 8;
constexpr std::size_t most_findings_of_a_kind = 3; // in one job
constexpr std::size_t most_ranges = 8;

std::string counted(std::size_t count, const std::string& one, const std::string& several)
{
    return std::to_string(count) + ' ' + (count == 1 ? one : several);
}

// As in "0-3, 7".
std::string ranges_of(std::vector<long> numbers)
{
    std::ranges::sort(numbers);
    std::string text;
    std::size_t next = 0;
    for (std::size_t ranges = 0; next < numbers.size() && ranges < most_ranges; ++ranges) {
        const long first = numbers[next++];
        while (next < numbers.size() && numbers[next] - numbers[next - 1] <= 1)
            ++next;
        text += (ranges > 0 ? ", " : "") + std::to_string(first) +
                (numbers[next - 1] > first ? '-' + std::to_string(numbers[next - 1]) : "");
    }
    return next < numbers.size() ? text + " and " + std::to_string(numbers.size() - next) + " more"
                                 : text;
}

const char* why_it_is_free(WaitNode::State state)
{
    switch (state) {
    case WaitNode::State::away:
        return "which is not waiting in weft";
    case WaitNode::State::idle:
        return "which polls, but has no receive or send that waits";
    case WaitNode::State::silent:
        return "which does not answer and may be stopped";
    default:
        return "which is not in this view";
    }
}

// Writes the findings about one job.
class JobReviewer {
public:
    JobReviewer(const WaitGraph& graph, const Nodes& blocked, std::vector<Finding>& findings)
        : graph_(graph), job_(graph[blocked.front()].process->command), findings_(findings)
    {
        for (const std::size_t node : blocked) {
            if (const auto by = graph[node].released_by)
                held_up_[*by].push_back(node);
            else
                stuck_.push_back(node);
        }
    }

    void review()
    {
        const std::vector<Nodes> cycles = find_cycles();
        for (const Nodes& cycle :
             std::span(cycles).first(std::min(cycles.size(), most_findings_of_a_kind)))
            add_cycle(cycle);
        if (cycles.size() > most_findings_of_a_kind)
            findings_.back().details.push_back(
                "and the job has " +
                counted(cycles.size() - most_findings_of_a_kind, "more cycle", "more cycles"));

        const auto is_mismatch = [&](const Nodes& nodes) { return has_mismatch(nodes); };
        const bool is_standstill = cycles.empty() && !stuck_.empty();
        if (is_standstill)
            add_by_operation("standstill", "every rank of " + job_ + " waits, so none will send",
                             stuck_);
        else if (std::ranges::any_of(cycles, is_mismatch))
            add_by_operation("mismatch", "the collectives of " + job_ + " do not match", stuck_);
        add_hold_ups();
    }

private:
    const Wait& main_wait(std::size_t node) const { return graph_[node].waits.front(); }

    // Null if it names no peer.
    const Wait* directed_wait(std::size_t node) const
    {
        const std::vector<Wait>& waits = graph_[node].waits;
        const auto found =
            std::ranges::find_if(waits, [](const Wait& wait) { return wait.target.has_value(); });
        return found == waits.end() ? nullptr : &*found;
    }

    // All that a stuck node waits for is stuck, so a walk ends in a cycle or at a wildcard.
    std::vector<Nodes> find_cycles() const
    {
        std::vector<Nodes> cycles;
        std::map<std::size_t, std::size_t> walk_of;
        for (const std::size_t start : stuck_) {
            Nodes walk;
            std::optional node = start;
            while (node && walk_of.emplace(*node, start).second) {
                walk.push_back(*node);
                const Wait* wait = directed_wait(*node);
                node = wait ? wait->target : std::nullopt;
            }
            if (node && walk_of[*node] == start)
                cycles.emplace_back(std::ranges::find(walk, *node), walk.end());
        }
        return cycles;
    }

    bool has_mismatch(const Nodes& cycle) const
    {
        const auto is_in_collective = [&](std::size_t node) {
            return main_wait(node).is_collective();
        };
        const auto differs = [&](std::size_t node) {
            return main_wait(node).operation != main_wait(cycle.front()).operation;
        };
        return std::ranges::any_of(cycle, is_in_collective) && std::ranges::any_of(cycle, differs);
    }

    Finding& add(const char* kind, std::string summary, const Nodes& nodes)
    {
        findings_.push_back({kind, std::move(summary)});
        for (const std::size_t node : nodes)
            findings_.back().processes.push_back(graph_[node].process);
        return findings_.back();
    }

    void add_cycle(const Nodes& cycle)
    {
        Finding& finding = add("cycle",
                               cycle.size() == 1 ? "a process of " + job_ + " waits for itself"
                                                 : std::to_string(cycle.size()) + " processes of " +
                                                       job_ + " wait for each other in a cycle",
                               cycle);
        for (std::size_t step = 0; step < std::min(cycle.size(), most_details); ++step)
            finding.details.push_back(graph_[cycle[step]].name + ", in " +
                                      directed_wait(cycle[step])->operation + ", waits for " +
                                      graph_[cycle[(step + 1) % cycle.size()]].name);
        if (cycle.size() > most_details)
            finding.details.push_back("and so on through " +
                                      std::to_string(cycle.size() - most_details) + " more");
    }

    std::string subject_for(const Nodes& nodes) const
    {
        if (nodes.size() == 1)
            return graph_[nodes.front()].name + " is";
        std::vector<long> ranks;
        for (const std::size_t node : nodes)
            if (const auto rank = graph_[node].process->rank)
                ranks.push_back(*rank);
        return ranks.size() == nodes.size() ? "ranks " + ranges_of(ranks) + " are"
                                            : std::to_string(nodes.size()) + " processes are";
    }

    // The operation with the fewest processes comes first, since those are the likeliest to be
    // wrong.
    void add_by_operation(const char* kind, std::string summary, const Nodes& nodes)
    {
        std::map<std::string_view, Nodes> by_operation;
        for (const std::size_t node : nodes)
            by_operation[main_wait(node).operation].push_back(node);
        std::multimap<std::pair<std::size_t, std::size_t>, const Nodes*> groups;
        for (const auto& [operation, group] : by_operation)
            groups.emplace(std::pair{group.size(), group.front()}, &group);

        Finding& finding = add(kind, std::move(summary), nodes);
        std::size_t untold = nodes.size();
        for (const auto& [order, group] : groups) {
            if (finding.details.size() == most_details)
                return finding.details.push_back("and " + counted(untold, "more is", "more are") +
                                                 " in other operations");
            finding.details.push_back(subject_for(*group) + " in " +
                                      main_wait(group->front()).operation);
            untold -= group->size();
        }
    }

    // Those that hold up the most come first. One that is moving holds up nobody for long.
    void add_hold_ups()
    {
        std::multimap<std::size_t, std::size_t, std::greater<>> culprits;
        for (const auto& [culprit, nodes] : held_up_)
            if (graph_[culprit].state != WaitNode::State::moving)
                culprits.emplace(nodes.size(), culprit);
        std::size_t told = 0;
        for (const auto& [count, culprit] : culprits) {
            if (told++ == most_findings_of_a_kind)
                return;
            add_by_operation("hold-up",
                             job_ + " waits for " + graph_[culprit].name + ", " +
                                 why_it_is_free(graph_[culprit].state),
                             held_up_[culprit]);
        }
    }

    const WaitGraph& graph_;
    std::string job_;
    std::vector<Finding>& findings_;
    Nodes stuck_;
    std::map<std::size_t, Nodes> held_up_; // by the node that can release them
};

} // namespace

std::vector<Finding> findings_in(const Sample& sample)
{
    const WaitGraph graph = wait_graph_of(sample);
    std::map<std::size_t, Nodes> blocked_by_job;
    for (std::size_t node = 0; node < graph.size(); ++node)
        if (graph[node].state == WaitNode::State::blocked)
            blocked_by_job[graph[node].job].push_back(node);
    std::vector<Finding> findings;
    for (const auto& [job, blocked] : blocked_by_job)
        JobReviewer(graph, blocked, findings).review();
    return findings;
}

} // namespace weft::stat
