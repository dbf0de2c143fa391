// The views for programs.
#include "views.h"

#include "cli/json.h"
#include "cli/text.h"
#include "config.h"
#include "diagnosis.h"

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

Json peer_as_json(const PeerName& peer)
{
    return Json::object({{"address", peer.address},
                         {"name", peer.name},
                         {"pid", peer.process ? Json(peer.process->pid) : Json()},
                         {"rank", peer.process ? Json(peer.process->rank) : Json()}});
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
                                  {"tag", "0x" + hex(waiting.tag)},
                                  {"size", waiting.size}});
        if (waiting.is(page::Waiting::is_message))
            item.set("holds_up_sender", waiting.is(page::Waiting::is_with_sender));
        else
            item.set("ignore", "0x" + hex(waiting.ignore));
        json.push(item);
    }
    return json;
}

Json queues_as_json(const Endpoint& endpoint)
{
    if (!endpoint.queues)
        return {};
    return Json::object({{"receive_count", endpoint.queues->receive_count},
                         {"message_count", endpoint.queues->message_count},
                         {"receives", waiting_as_json(endpoint.queues->receives)},
                         {"messages", waiting_as_json(endpoint.queues->messages)},
                         {"suspicions", suspicions_about(endpoint)}});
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
                           .set("backlog", backlog_as_json(peer.counts)));
        Json json = Json::object({{"pid", endpoint.process.pid},
                                  {"command", endpoint.process.command},
                                  {"rank", endpoint.process.rank},
                                  {"id", endpoint.id},
                                  {"context", endpoint.context},
                                  {"backlog", backlog_as_json(endpoint.total())},
                                  {"links", links},
                                  {"peers", peers}});
        if (with_queues)
            json.set("waiting", queues_as_json(endpoint));
        endpoints.push(json);
    }
    Json::object({{"weft_stat", PACKAGE_VERSION}, {"endpoints", endpoints}}).print();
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
            metrics.add("weft_peer_connected", both + ',' + label("link", peer.link),
                        peer.is_connected ? 1 : 0);
        }
    }
    metrics.print();
}

} // namespace weft::stat
