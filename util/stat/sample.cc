#include "sample.h"

#include <algorithm>
#include <map>
#include <unordered_map>

namespace weft::stat {
namespace {

// Counters are read one after another, so the second may have run ahead.
std::uint64_t excess(std::uint64_t count, std::uint64_t over)
{
    return count - std::min(count, over);
}

template <typename Item, typename Key>
void add_rates_to(std::vector<Item>& items, const std::vector<Item>& earlier, double seconds,
                  Key key)
{
    std::map<decltype(key(items.front())), const Counts*> before;
    for (const Item& item : earlier)
        before[key(item)] = &item.counts;
    const Counts none;
    for (Item& item : items) {
        const auto found = before.find(key(item));
        const Counts& old = found == before.end() ? none : *found->second;
        const auto rate = [&](std::string_view name) {
            return static_cast<double>(excess(item.counts[name], old[name])) / seconds;
        };
        item.rates = {rate("messages_sent"), rate("bytes_sent"), rate("messages_received"),
                      rate("bytes_received"), rate("rma_bytes")};
    }
}

// A receive in a shared context knows its peer only by address.
void complete_name(PeerName& name, const Endpoint& endpoint)
{
    if (!name.name.empty())
        return;
    for (const Peer& peer : endpoint.peers)
        if (peer.who.address == name.address)
            name = peer.who;
}

} // namespace

std::uint64_t Counts::operator[](std::string_view name) const
{
    const auto found =
        std::ranges::find_if(values, [&](const auto& count) { return count.first == name; });
    return found == values.end() ? 0 : found->second;
}

// Pages of one process name the same counters in the same order.
Counts& Counts::operator+=(const Counts& other)
{
    if (values.empty())
        return *this = other;
    for (std::size_t index = 0; index < std::min(values.size(), other.values.size()); ++index)
        values[index].second += other.values[index].second;
    return *this;
}

std::uint64_t Counts::backlog() const
{
    return excess((*this)["unexpected"], (*this)["dequeued"]);
}

std::uint64_t Counts::backlog_bytes() const
{
    return excess((*this)["unexpected_bytes"], (*this)["dequeued_bytes"]);
}

Counts Endpoint::total() const
{
    Counts sum;
    for (const Traffic& link : links)
        sum += link.counts;
    return sum;
}

// As in weft://5f0c41d2a97be310@10.0.0.7:40211.
std::string_view PeerName::id() const
{
    constexpr std::string_view scheme = "weft://";
    if (!name.starts_with(scheme))
        return {};
    const std::string_view rest = std::string_view(name).substr(scheme.size());
    const std::string_view digits = rest.substr(0, rest.find_first_not_of("0123456789abcdef"));
    return digits.size() == 16 ? digits : std::string_view{};
}

void sort_endpoints(Sample& sample)
{
    std::ranges::stable_sort(sample, {}, [](const Endpoint& endpoint) {
        const Process& process = endpoint.process;
        return std::tie(process.command, process.job, process.rank, process.host, process.pid,
                        endpoint.id, endpoint.context);
    });
}

void recognize_peers(Sample& sample)
{
    std::unordered_map<std::string_view, std::size_t> by_id;
    for (std::size_t index = 0; index < sample.size(); ++index)
        by_id.emplace(sample[index].id, index);
    for (Endpoint& endpoint : sample) {
        const auto recognize = [&](PeerName& peer) {
            if (const auto found = by_id.find(peer.id()); found != by_id.end()) {
                const Process& process = sample[found->second].process;
                peer.endpoint = found->second;
                peer.pid = process.pid;
                peer.host = process.host;
                if (process.rank)
                    peer.rank = process.rank;
            }
            peer.is_remote = !peer.host.empty() && peer.host != endpoint.process.host;
        };
        for (Peer& peer : endpoint.peers)
            recognize(peer.who);
        if (!endpoint.queues)
            continue;
        Queues& queues = *endpoint.queues;
        for (std::vector<Waiting>* list : {&queues.receives, &queues.messages, &queues.sends})
            for (Waiting& waiting : *list)
                if (waiting.peer) {
                    complete_name(*waiting.peer, endpoint);
                    recognize(*waiting.peer);
                }
    }
}

void join_contexts(Sample& sample)
{
    for (auto front = sample.begin(); front != sample.end();) {
        const auto context = front->has_queues
                                 ? sample.end()
                                 : std::ranges::find_if(sample, [&](const Endpoint& one) {
                                       return one.has_queues && one.id == front->id &&
                                              one.process.pid == front->process.pid;
                                   });
        if (context == sample.end()) {
            ++front;
            continue;
        }
        for (const Traffic& link : front->links) {
            const auto same = std::ranges::find(context->links, link.link, &Traffic::link);
            if (same == context->links.end())
                context->links.push_back(link);
            else
                same->counts += link.counts;
        }
        front = sample.erase(front);
    }
}

void add_rates(Sample& sample, const Sample& earlier)
{
    for (Endpoint& endpoint : sample) {
        const auto old = std::ranges::find_if(earlier, [&](const Endpoint& one) {
            return one.process.pid == endpoint.process.pid && one.serial == endpoint.serial;
        });
        if (old == earlier.end())
            continue;
        const double seconds =
            std::chrono::duration<double>(endpoint.read_at - old->read_at).count();
        add_rates_to(endpoint.links, old->links, seconds,
                     [](const Traffic& link) { return link.link; });
        add_rates_to(endpoint.peers, old->peers, seconds, [](const Peer& peer) {
            return std::pair{peer.who.name, peer.context};
        });
    }
}

} // namespace weft::stat
