// The views for programs.
#include "views.h"

#include "cli/json.h"
#include "cli/text.h"
#include "config.h"
#include "diagnosis.h"
#include "findings.h"
#include "reports.h"

#include <algorithm>
#include <iostream>
#include <map>

namespace weft::stat {
namespace {

Json traffic_as_json(Json json, const Traffic& traffic)
{
    Json counters = Json::object();
    for (const auto& [name, count] : traffic.counts.values)
        counters.set(name, count);
    json.set("link", traffic.link).set("counters", counters);
    if (const auto& rates = traffic.rates)
        json.set("rates", Json::object({{"messages_sent", rates->messages_sent},
                                        {"bytes_sent", rates->bytes_sent},
                                        {"messages_received", rates->messages_received},
                                        {"bytes_received", rates->bytes_received},
                                        {"rma_bytes", rates->rma_bytes}}));
    return json;
}

Json backlog_as_json(const Counts& counts)
{
    return Json::object({{"messages", counts.backlog()}, {"bytes", counts.backlog_bytes()}});
}

Json paths_as_json(const std::vector<Path>& paths)
{
    Json json = Json::array();
    for (const Path& path : paths)
        json.push(Json::object({{"from", path.from},
                                {"to", path.to},
                                {"subflows", path.subflow_count},
                                {"bytes_per_second", path.bytes_per_second}}));
    return json;
}

Json text_or_null(const std::string& text)
{
    return text.empty() ? Json() : Json(text);
}

Json peer_as_json(const PeerName& peer)
{
    return Json::object({{"address", peer.address},
                         {"name", peer.name},
                         {"pid", peer.pid},
                         {"rank", peer.rank},
                         {"host", text_or_null(peer.host)}});
}

// Tags are texts, since many readers of JSON keep only 53 bits of a number.
Json waiting_as_json(const std::vector<Waiting>& list)
{
    Json json = Json::array();
    for (const Waiting& waiting : list) {
        Json item = Json::object({{"kind", waiting.is(page::Waiting::is_collective) ? "collective"
                                           : waiting.is(page::Waiting::is_tagged)   ? "tagged"
                                                                                    : "untagged"},
                                  {"peer", waiting.peer ? peer_as_json(*waiting.peer) : Json()},
                                  {"size", waiting.size}});
        if (!waiting.is(page::Waiting::is_send))
            item.set("tag", "0x" + hex(waiting.tag));
        if (waiting.is(page::Waiting::is_message))
            item.set("holds_up_sender", waiting.is(page::Waiting::is_with_sender));
        else if (!waiting.is(page::Waiting::is_send))
            item.set("ignore", "0x" + hex(waiting.ignore));
        json.push(item);
    }
    return json;
}

Json queues_as_json(const Endpoint& endpoint)
{
    if (!endpoint.queues)
        return {};
    const Queues& queues = *endpoint.queues;
    Json collectives = Json::array();
    for (const Collective& collective : queues.collectives)
        collectives.push(Json::object({{"operation", collective.operation},
                                       {"group", "0x" + hex(collective.group)},
                                       {"member_count", collective.member_count},
                                       {"key", collective.key}}));
    return Json::object({{"activity", activity_names[static_cast<std::size_t>(queues.activity)]},
                         {"first_peer", text_or_null(queues.first_peer)},
                         {"receive_count", queues.receive_count},
                         {"message_count", queues.message_count},
                         {"send_count", queues.send_count},
                         {"receives", waiting_as_json(queues.receives)},
                         {"messages", waiting_as_json(queues.messages)},
                         {"sends", waiting_as_json(queues.sends)},
                         {"collectives", collectives},
                         {"suspicions", suspicions_about(endpoint)}});
}

Json findings_as_json(const Sample& sample)
{
    Json json = Json::array();
    for (const Finding& finding : findings_in(sample)) {
        Json processes = Json::array();
        for (const Process* process : finding.processes)
            processes.push(Json::object(
                {{"host", process->host}, {"pid", process->pid}, {"rank", process->rank}}));
        json.push(Json::object({{"kind", finding.kind},
                                {"summary", finding.summary},
                                {"details", finding.details},
                                {"processes", processes}}));
    }
    return json;
}

std::string label(std::string_view name, std::string_view value)
{
    std::string text = std::string(name) + "=\"";
    for (const char letter : printable(value))
        text += letter == '\\' || letter == '"' ? std::string{'\\', letter} : std::string{letter};
    return text + '"';
}

// Prometheus wants all lines of one metric together.
class Metrics {
public:
    void add_counters(const std::string& prefix, const std::string& labels, const Counts& counts)
    {
        const auto is_plain = [](char letter) {
            return (letter >= 'a' && letter <= 'z') || letter == '_';
        };
        for (const auto& [name, count] : counts.values)
            if (std::ranges::all_of(name, is_plain))
                add(prefix + name + "_total", labels, count);
    }

    void add_backlog(const std::string& prefix, const std::string& labels, const Counts& counts)
    {
        add(prefix + "backlog_messages", labels, counts.backlog());
        add(prefix + "backlog_bytes", labels, counts.backlog_bytes());
    }

    void add(const std::string& metric, const std::string& labels, std::uint64_t value)
    {
        series_[metric][labels] += value;
    }

    void print() const
    {
        for (const auto& [metric, series] : series_) {
            std::cout << "# HELP " << metric << " See weft_stat(1), and COUNTERS in fi_weft(7).\n"
                      << "# TYPE " << metric
                      << (metric.ends_with("_total") ? " counter\n" : " gauge\n");
            for (const auto& [labels, value] : series)
                std::cout << metric << '{' << labels << "} " << value << '\n';
        }
    }

private:
    std::map<std::string, std::map<std::string, std::uint64_t>> series_;
};

} // namespace

void print_json(const Sample& sample, bool with_queues)
{
    Json endpoints = Json::array();
    for (const Endpoint& endpoint : sample) {
        Json links = Json::array();
        for (const Traffic& link : endpoint.links)
            links.push(traffic_as_json(Json::object(), link));
        Json peers = Json::array();
        for (const Peer& peer : endpoint.peers)
            peers.push(traffic_as_json(peer_as_json(peer.who), peer)
                           .set("context", peer.context)
                           .set("connected", peer.is_connected)
                           .set("paths", paths_as_json(peer.paths))
                           .set("backlog", backlog_as_json(peer.counts)));
        Json json =
            Json::object({{"pid", endpoint.process.pid},
                          {"command", endpoint.process.command},
                          {"rank", endpoint.process.rank},
                          {"host", endpoint.process.host},
                          {"job", text_or_null(endpoint.process.job)},
                          {"job_size", endpoint.process.job_size},
                          {"mpi", mpi_names[static_cast<std::size_t>(endpoint.process.mpi)]},
                          {"id", endpoint.id},
                          {"context", endpoint.context},
                          {"backlog", backlog_as_json(endpoint.total())},
                          {"links", links},
                          {"peers", peers}});
        if (with_queues)
            json.set("waiting", queues_as_json(endpoint));
        endpoints.push(json);
    }
    Json report = Json::object({{"weft_stat", PACKAGE_VERSION}, {"format", report_format}});
    if (with_queues)
        report.set("findings", findings_as_json(sample));
    report.set("endpoints", endpoints).print();
}

void print_prometheus(const Sample& sample)
{
    Metrics metrics;
    for (const Endpoint& endpoint : sample) {
        const Process& process = endpoint.process;
        const std::string labels =
            label("pid", std::to_string(process.pid)) + ',' + label("command", process.command) +
            ',' + label("rank", process.rank ? std::to_string(*process.rank) : "") + ',' +
            label("endpoint", endpoint.id) + ',' +
            label("context", std::to_string(endpoint.context));
        metrics.add_backlog("weft_", labels, endpoint.total());
        for (const Traffic& link : endpoint.links)
            metrics.add_counters("weft_", labels + ',' + label("link", link.link), link.counts);
        for (const Peer& peer : endpoint.peers) {
            const std::string both =
                labels + ',' + label("peer", peer.who.name) + ',' +
                label("address", peer.who.address ? std::to_string(*peer.who.address) : "");
            metrics.add_counters("weft_peer_", both, peer.counts);
            metrics.add_backlog("weft_peer_", both, peer.counts);
            metrics.add(
                "weft_peer_connected",
                both + ',' + label("link", peer.link) + ',' +
                    label("peer_rank", peer.who.rank ? std::to_string(*peer.who.rank) : "") + ',' +
                    label("peer_host", peer.who.host),
                peer.is_connected ? 1 : 0);
            for (const Path& path : peer.paths)
                metrics.add("weft_peer_subflows",
                            both + ',' + label("from", path.from) + ',' + label("to", path.to),
                            path.subflow_count);
        }
    }
    metrics.print();
}

} // namespace weft::stat
