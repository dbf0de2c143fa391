// The views for people.
#include "views.h"

#include "cli/terminal.h"
#include "cli/text.h"

#include <algorithm>
#include <utility>

namespace weft::stat {
namespace {

using Flag = page::Waiting::Flag;

constexpr std::size_t most_waiting_shown = 12;
constexpr std::size_t most_suspicions = 3;

// Three digits and a power of 1000.
std::string brief(double number, std::string_view unit = "")
{
    std::string_view prefixes = " kMGTPE";
    for (; number >= 999.5 && prefixes.size() > 1; number /= 1000)
        prefixes.remove_prefix(1);
    const bool is_whole =
        prefixes[0] == ' ' && number == static_cast<double>(static_cast<long>(number));
    const std::string digits =
        is_whole ? std::to_string(static_cast<long>(number)) : format_number(number);
    const std::string suffix =
        std::string(prefixes.substr(0, prefixes[0] == ' ' ? 0 : 1)) + std::string(unit);
    return unit.empty() ? digits + suffix : digits + ' ' + suffix;
}

std::string describe(const Process& process)
{
    return process.command + ' ' + std::to_string(process.pid) +
           (process.rank ? ", rank " + std::to_string(*process.rank) : "");
}

std::string describe(const Endpoint& endpoint)
{
    return describe(endpoint.process) + ", endpoint " + endpoint.id +
           (endpoint.context != 0 ? " context " + std::to_string(endpoint.context) : "");
}

std::string describe(const PeerName& peer)
{
    const std::size_t at = peer.name.find('@');
    const std::string places = peer.name.substr(at == std::string::npos ? 0 : at + 1);
    const std::string who = !peer.process        ? places.substr(0, places.find(','))
                            : peer.process->rank ? "rank " + std::to_string(*peer.process->rank)
                                                 : "pid " + std::to_string(peer.process->pid);
    return "peer " + (peer.address ? std::to_string(*peer.address) + ' ' : "") + '(' + who + ')';
}

std::string source_of(const Waiting& waiting)
{
    return waiting.peer ? describe(*waiting.peer) : "any peer";
}

// MPI libraries keep their own tag in the low 32 bits, and the communicator above it.
std::string tag_of(const Waiting& waiting)
{
    if (waiting.is(Flag::is_collective))
        return "a collective";
    if (!waiting.is(Flag::is_tagged))
        return "no tag";
    constexpr std::uint64_t low_bits = 0xfffff; // which all of them use
    std::string text = (waiting.ignore & low_bits) == low_bits
                           ? "any tag"
                           : "tag " + std::to_string(static_cast<std::int32_t>(waiting.tag));
    if (waiting.tag > INT32_MAX || waiting.ignore != 0)
        text += " (0x" + hex(waiting.tag) +
                (waiting.ignore != 0 ? ", ignoring 0x" + hex(waiting.ignore) : "") + ')';
    return text;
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
                 std::uint64_t total)
{
    std::vector<std::pair<std::array<std::string, 4>, std::size_t>> lines;
    for (const Waiting& waiting : list) {
        const std::array<std::string, 4> line{
            "from " + source_of(waiting), tag_of(waiting), format_size(waiting.size),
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

std::string traffic_table(const Sample& sample, std::size_t most_peers)
{
    Table table("llrrrrrrrrrr");
    // A narrow terminal loses the last.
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
            table.add(row_for("  " + describe(peers[index]->who), *peers[index],
                              peers[index]->is_connected));
        if (peers.size() > most_peers && most_peers > 0)
            table.add({Table::Cell("  and " + std::to_string(peers.size() - most_peers) + " more",
                                   Colour::dim)});
    }
    return table.text();
}

std::vector<std::string> suspicions_about(const Endpoint& endpoint)
{
    std::vector<std::string> suspicions;
    if (!endpoint.queues)
        return suspicions;
    for (const Waiting& receive : endpoint.queues->receives) {
        const auto message =
            std::ranges::find_if(endpoint.queues->messages, [&](const Waiting& one) {
                return receive.is(Flag::is_tagged) && one.is(Flag::is_tagged) && one.peer &&
                       (!receive.peer || receive.peer->name == one.peer->name ||
                        (one.peer->address && receive.peer->address == one.peer->address));
            });
        if (message == endpoint.queues->messages.end())
            continue;
        const std::string text = "the tags do not match: a receive from " + source_of(receive) +
                                 " waits for " + tag_of(receive) + ", and " + source_of(*message) +
                                 " has sent " + tag_of(*message);
        if (suspicions.size() < most_suspicions && std::ranges::count(suspicions, text) == 0)
            suspicions.push_back(text);
    }
    return suspicions;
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
        add_waiting(table, "receive", queues.receives, queues.receive_count);
        add_waiting(table, "unmatched message", queues.messages, queues.message_count);
        text +=
            queues.receive_count + queues.message_count > 0 ? table.text(2) : "  nothing waits\n";
        for (const std::string& suspicion : suspicions_about(endpoint))
            text += "  " + paint("If it is stuck, " + printable(suspicion), Colour::yellow) + '\n';
    }
    return text;
}

} // namespace weft::stat
