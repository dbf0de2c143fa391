#include "sample.h"

#include <algorithm>
#include <map>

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

} // namespace

std::uint64_t Counts::operator[](std::string_view name) const
{
    const auto found =
        std::ranges::find_if(values, [&](const auto& count) { return count.first == name; });
    return found == values.end() ? 0 : found->second;
}

// Both come from one page, or this is empty.
Counts& Counts::operator+=(const Counts& other)
{
    if (values.empty())
        return *this = other;
    for (std::size_t index = 0; index < values.size(); ++index)
        values[index].second += other.values.at(index).second;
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

void add_rates(Sample& sample, const Sample& earlier)
{
    for (Endpoint& endpoint : sample) {
        const auto old = std::ranges::find(earlier, endpoint.inode, &Endpoint::inode);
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
