#include "sim/cluster.h"

#include <numeric>

#include "support/check.h"

namespace weft::sim {

Cluster::Node::~Node()
{
    collectives.close();
    engine.close();
    for (auto& [rank, end] : ends)
        engine.abandon(end);
}

Peer* Cluster::Node::peer_at(fi_addr_t address)
{
    End& end = ends.try_emplace(address, engine.outbox_blocks(), engine.no_link()).first->second;
    end.address = address;
    return &end;
}

Cluster::Cluster(std::span<const coll::HostId> hosts, Links links, Random& random, bool joins)
    : links_(links), random_(random)
{
    // With little to grant, some senders have no credit, and their messages take three rounds.
    for (const coll::HostId host : hosts)
        nodes_.emplace_back(host, links == Links::steady ? 64_MiB : 1_MiB);
    if (!joins)
        return;

    std::vector<fi_addr_t> addresses(size());
    std::iota(addresses.begin(), addresses.end(), 0);
    std::vector<std::optional<int>> errors(size());
    for (std::size_t rank = 0; rank < size(); ++rank)
        join(rank, addresses, errors[rank]);
    settle();
    CHECK_EQ(std::count(errors.begin(), errors.end(), 0), size());
    for (Node& node : nodes_)
        node.bytes_sent = node.bytes_from_afar = 0;
}

void Cluster::join(std::size_t rank, std::vector<fi_addr_t> addresses, std::optional<int>& error)
{
    const auto self = static_cast<coll::Rank>(std::find(addresses.begin(), addresses.end(), rank) -
                                              addresses.begin());
    nodes_[rank].collectives.join(
        {std::move(addresses), self, group_id_of(rank), rank, 1,
         [&error](const Failure* failure) { error = failure ? failure->code : 0; }});
}

void Cluster::forge(std::size_t from, std::size_t to, coll::Sequence sequence, unsigned channel,
                    Bytes payload, std::uint64_t data)
{
    Node& node = nodes_[from];
    const std::vector<std::byte>& kept = forged_.emplace_back(payload.begin(), payload.end());
    const iovec piece{const_cast<std::byte*>(kept.data()), kept.size()};
    if (Peer& peer = *node.peer_at(to); !peer.has_ended()) {
        node.engine.sender().start(peer, {{{&piece, 1}, piece.iov_len},
                                          coll::Tag{group_id_of(to), sequence, channel}.bits(),
                                          data,
                                          FI_COLLECTIVE,
                                          nullptr});
    }
}

void Cluster::connect(std::size_t rank, End& end)
{
    Node& far = nodes_[end.address];
    if (far.is_dead)
        return nodes_[rank].engine.on_unreachable(end, "nothing answers");

    const LinkTraits link = links_ == Links::steady
                                ? LinkTraits{true, 2_KiB, 64_KiB, 1_MiB}
                                : LinkTraits{random_.one_in(2), random_.up_to(32_KiB),
                                             random_.up_to(256_KiB), 1_KiB + random_.up_to(1_MiB)};
    End& opposite = static_cast<End&>(*far.peer_at(rank));
    nodes_[rank].engine.on_connected(end, link, end.own_counters);
    far.engine.on_connected(opposite, link, opposite.own_counters);
}

void Cluster::send(std::size_t rank, End& end)
{
    Node& node = nodes_[rank];
    if (end.state == PeerState::unconnected)
        connect(rank, end);
    while (end.state == PeerState::open) {
        node.engine.stage(end);
        if (end.outbox.unsent() == 0)
            break;

        // A generic datatype goes as on shared memory, or else as on TCP.
        std::array<iovec, 8> storage;
        if (!end.link.is_lossless)
            end.outbox.pack_ahead(1_KiB + random_.up_to(64_KiB));
        Cursor unsent = end.outbox.unsent_generic();
        if (unsent.remaining() == 0)
            unsent = Cursor{end.outbox.gather(storage)};

        const std::size_t size = unsent.remaining();
        Node& far = nodes_[end.address];
        std::vector<std::byte>& input = far.ends.at(rank).input;
        input.resize(input.size() + size);
        unsent.read(std::span{input}.last(size));
        far.with_news.insert(rank);
        node.bytes_sent += size;
        far.bytes_from_afar += far.host != node.host ? size : 0;
        node.engine.on_sent(end, size);
        node.engine.on_transmitted(end, end.outbox.sent());
    }
    node.engine.ready_list().remove(end);
}

// Returns whether there was anything.
bool Cluster::receive(Node& node, End& end)
{
    if (end.input.empty()) {
        if (!nodes_[end.address].is_dead || end.state != PeerState::open)
            return false;
        node.engine.on_dead(end, FI_ECONNRESET, "it is gone");
        return true;
    }
    const std::size_t size = links_ == Links::steady || random_.one_in(2)
                                 ? end.input.size()
                                 : random_.size_up_to(end.input.size());
    const auto last = end.input.begin() + static_cast<std::ptrdiff_t>(size);
    const std::vector<std::byte> bytes(end.input.begin(), last);
    end.input = std::vector<std::byte>(last, end.input.end());
    if (size > 0)
        node.engine.on_bytes(end, bytes);
    return true;
}

bool Cluster::tick()
{
    for (std::size_t rank = 0; rank < size(); ++rank) {
        for (Node& node = nodes_[rank];
             !node.is_dead && (node.collectives.advance() || !node.engine.ready_list().empty());)
            node.engine.ready_list().attend_to_all([&](Peer& peer) {
                send(rank, static_cast<End&>(peer));
                return true;
            });
    }

    bool is_busy = false;
    for (Node& node : nodes_) {
        std::erase_if(node.with_news, [&](std::size_t rank) {
            return node.is_dead || !receive(node, node.ends.at(rank));
        });
        is_busy |= !node.with_news.empty();
        is_busy |= !node.is_dead && !node.engine.ready_list().empty();
    }
    return is_busy;
}

void Cluster::kill(std::size_t rank)
{
    nodes_[rank].is_dead = true;
    for (Node& node : nodes_) {
        if (node.ends.contains(rank))
            node.with_news.insert(rank);
    }
}

std::size_t Cluster::settle()
{
    std::size_t ticks = 0;
    for (; tick(); ++ticks)
        CHECK_LT(ticks, 100'000);
    return ticks;
}

std::size_t Cluster::bytes_received_from_afar(coll::HostId host) const
{
    std::size_t sum = 0;
    for (const Node& node : nodes_)
        sum += node.host == host ? node.bytes_from_afar : 0;
    return sum;
}

bool Cluster::is_clean(std::size_t rank)
{
    Engine& engine = nodes_[rank].engine;
    return engine.receiver().records_in_use() + engine.sender().records_in_use() == 0;
}

} // namespace weft::sim
