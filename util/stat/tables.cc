// The views for people.
#include "views.h"

#include "cli/terminal.h"
#include "cli/text.h"
#include "diagnosis.h"
#include "findings.h"
#include "labels.h"

#include <algorithm>
#include <utility>

namespace weft::stat {
namespace {

using Flag = page::Waiting::Flag;

constexpr std::size_t most_waiting_shown = 12;

// Three digits and a power of 1000.
std::string brief(double number, std::string_view unit = "")
{
    std::string_view prefixes = " kMGTPE";
    while (number >= 999.5 && prefixes.size() > 1) {
        number /= 1000;
        prefixes.remove_prefix(1);
    }
    const bool is_whole =
        prefixes[0] == ' ' && number == static_cast<double>(static_cast<long>(number));
    const std::string digits =
        is_whole ? std::to_string(static_cast<long>(number)) : format_number(number);
    const std::string suffix =
        std::string(prefixes.substr(0, prefixes[0] == ' ' ? 0 : 1)) + std::string(unit);
    return unit.empty() ? digits + suffix : digits + ' ' + suffix;
}

Table::Cell alarming(std::uint64_t count, Colour colour, const std::string& suffix = "")
{
    return count == 0 ? Table::Cell("0")
                      : Table::Cell(brief(static_cast<double>(count)) + suffix, colour);
}

std::vector<Table::Cell> row_for(Table::Cell subject, const Traffic& traffic,
                                 bool is_connected = true)
{
    const Counts& counts = traffic.counts;
    const auto rate = [&](double Rates::*which, const char* unit) {
        return traffic.rates ? brief((*traffic.rates).*which, unit) : "-";
    };
    const auto bytes = [&](std::string_view name) {
        return brief(static_cast<double>(counts[name]), "B");
    };
    return {std::move(subject),
            is_connected ? Table::Cell(traffic.link)
                         : Table::Cell(counts["failures"] > 0 ? "dead" : "closed", Colour::red),
            rate(&Rates::bytes_sent, "B"),
            rate(&Rates::bytes_received, "B"),
            alarming(counts.backlog(), Colour::yellow,
                     " (" + brief(static_cast<double>(counts.backlog_bytes()), "B") + ')'),
            alarming(counts["stalls"], Colour::yellow),
            alarming(counts["reconnects"], Colour::red),
            rate(&Rates::messages_sent, ""),
            rate(&Rates::messages_received, ""),
            rate(&Rates::rma_bytes, "B"),
            bytes("bytes_sent"),
            bytes("bytes_received")};
}

void add_peer(Table& table, const Peer& peer)
{
    table.add(row_for("  " + describe(peer.who), peer, peer.is_connected));
    for (const Path& path : peer.paths)
        table.add({"    " + path.from + " > " + path.to, 'x' + std::to_string(path.subflow_count),
                   brief(static_cast<double>(path.bytes_per_second), "B")});
}

std::vector<const Peer*> busiest_first(const std::vector<Peer>& peers)
{
    std::vector<const Peer*> order;
    std::ranges::transform(peers, std::back_inserter(order),
                           [](const Peer& peer) { return &peer; });
    std::ranges::stable_sort(order, std::greater{}, [](const Peer* peer) {
        return std::pair{peer->rates ? peer->rates->bytes_sent + peer->rates->bytes_received +
                                           peer->rates->rma_bytes
                                     : 0,
                         peer->counts.backlog()};
    });
    return order;
}

// Those that are alike take one line.
void add_waiting(Table& table, const char* kind, const std::vector<Waiting>& list,
                 std::uint64_t total, const Process& owner)
{
    std::vector<std::pair<std::array<std::string, 4>, std::size_t>> lines;
    for (const Waiting& waiting : list) {
        const std::array<std::string, 4> line{
            (waiting.is(Flag::is_send) ? "to " : "from ") + source_of(waiting),
            tag_of(waiting, owner), format_size(waiting.size),
            waiting.is(Flag::is_with_sender) ? "its send waits too" : ""};
        const auto same =
            std::ranges::find_if(lines, [&](const auto& known) { return known.first == line; });
        if (same != lines.end())
            ++same->second;
        else if (lines.size() < most_waiting_shown)
            lines.emplace_back(line, 1);
    }
    for (const auto& [line, count] : lines) {
        table.add({std::to_string(count), kind, line[0], line[1], line[2], line[3]});
        total -= std::min<std::uint64_t>(total, count);
    }
    if (total > 0)
        table.add({std::to_string(total), kind, Table::Cell("more", Colour::dim)});
}

} // namespace

std::string traffic_table(const Sample& sample, std::size_t most_peers, std::size_t width)
{
    Table table("llrrrrrrrrrr");
    table.add_heading({"", "LINK", "OUT/s", "IN/s", "BACKLOG", "STALLS", "RECONNECTS", "SENDS/s",
                       "RECVS/s", "RMA/s", "OUT", "IN"});
    for (const Endpoint& endpoint : sample) {
        Table::Cell subject(
            describe(endpoint.process) +
                (endpoint.context != 0 ? ", context " + std::to_string(endpoint.context) : ""),
            Colour::bold);
        if (endpoint.links.empty())
            table.add({subject, Table::Cell("idle", Colour::dim)});
        for (const Traffic& link : endpoint.links)
            table.add(row_for(std::exchange(subject, ""), link));
        const std::vector<const Peer*> peers = busiest_first(endpoint.peers);
        for (std::size_t index = 0; index < std::min(peers.size(), most_peers); ++index)
            add_peer(table, *peers[index]);
        if (peers.size() > most_peers && most_peers > 0)
            table.add({Table::Cell("  and " + std::to_string(peers.size() - most_peers) + " more",
                                   Colour::dim)});
    }
    return table.text(0, width);
}

std::string waiting_table(const Sample& sample)
{
    std::string text;
    for (const Endpoint& endpoint : sample) {
        text += paint(printable(describe(endpoint)), Colour::bold) + '\n';
        if (!endpoint.queues) {
            text += "  it does not answer; the process may be stopped\n";
            continue;
        }
        const Queues& queues = *endpoint.queues;
        Table table("rlllrl");
        add_waiting(table, "receive", queues.receives, queues.receive_count, endpoint.process);
        add_waiting(table, "unmatched message", queues.messages, queues.message_count,
                    endpoint.process);
        add_waiting(table, "send", queues.sends, queues.send_count, endpoint.process);
        for (const Collective& collective : queues.collectives)
            text += "  it is in " + printable(describe(collective, endpoint.process)) + '\n';
        text += (queues.receive_count | queues.message_count | queues.send_count) != 0
                    ? table.text(2)
                    : "  nothing waits\n";
        for (const std::string& suspicion : suspicions_about(endpoint))
            text += "  " + paint("If it is stuck, " + printable(suspicion), Colour::yellow) + '\n';
    }
    for (const Finding& finding : findings_in(sample)) {
        text += '\n' +
                paint("If it is stuck, " + printable(finding.summary) + ':', Colour::yellow) + '\n';
        for (const std::string& line : finding.details)
            text += "  " + printable(line) + '\n';
    }
    return text;
}

} // namespace weft::stat
