#include "sim/network.h"

#include "support/check.h"

namespace weft::sim {

Node::Node(std::size_t node_count, std::size_t unexpected_max, std::uint64_t seed)
    : counters(node_count), engine(unexpected_max, seed)
{
    engine.report_to(&completions, &completions);
    engine.target().expose(regions, FI_REMOTE_READ | FI_REMOTE_WRITE);
    for (Rank rank = 0; rank < node_count; ++rank) {
        Peer& peer = peers.emplace_back(engine.outbox_blocks(), engine.no_link());
        peer.address = peer.reported_as = rank;
    }
}

Node::~Node()
{
    engine.close();
    for (Peer& peer : peers)
        engine.abandon(peer);
}

Network::Network(Random& random, std::size_t node_count, std::size_t unexpected_max)
    : random_(random)
{
    for (Rank from = 0; from < node_count; ++from) {
        nodes_.emplace_back(node_count, unexpected_max, random.any());
        for (Rank to = 0; to < node_count; ++to)
            wires_.push_back({from, to, 64 + random.up_to(100'000)});
    }
}

// The engine must say when it has something to send: a link does not look otherwise.
bool Network::has_work(const Wire& wire)
{
    return !wire.bytes.empty() || List<Peer>::is_listed(sending_end(wire));
}

void Network::step()
{
    step(wires_[random_.below(wires_.size())]);
}

void Network::step(Wire& wire)
{
    if (!has_work(wire))
        return;
    if (sending_end(wire).state == PeerState::unconnected)
        connect(wire);
    else if (random_.one_in(2))
        write(wire);
    else
        read(wire);
}

void Network::settle()
{
    const auto is_busy = [&](const Wire& wire) { return has_work(wire); };
    for (unsigned round = 0; std::any_of(wires_.begin(), wires_.end(), is_busy); ++round) {
        CHECK_LT(round, 1'000'000);
        for (Wire& wire : wires_)
            step(wire);
    }
}

void Network::connect(const Wire& wire)
{
    const LinkTraits link{.is_lossless = random_.one_in(2),
                          .copy_max = random_.up_to(8_KiB),
                          .eager_max = random_.up_to(32_KiB),
                          .chunk_size = 100 + random_.up_to(16_KiB)};
    Node& from = nodes_[wire.from];
    Node& to = nodes_[wire.to];
    from.engine.on_connected(sending_end(wire), link, from.counters[wire.to]);
    if (wire.from != wire.to)
        to.engine.on_connected(receiving_end(wire), link, to.counters[wire.from]);
}

void Network::write(Wire& wire)
{
    Engine& engine = nodes_[wire.from].engine;
    Peer& peer = sending_end(wire);
    if (!List<Peer>::is_listed(peer))
        return;
    if (!peer.has_ended())
        engine.stage(peer);
    if (peer.outbox.unsent() == 0)
        return engine.agenda().remove(peer);

    std::vector<iovec> storage(1 + random_.below(8));
    Cursor unsent{peer.outbox.gather(storage)};
    const std::size_t room = wire.capacity - wire.bytes.size();
    unsent.limit_to(random_.one_in(2) ? room : random_.up_to(room));
    std::vector<std::byte> bytes(unsent.remaining());
    unsent.read(bytes);
    tamper(wire.from, bytes);
    wire.bytes.insert(wire.bytes.end(), bytes.begin(), bytes.end());
    engine.on_sent(peer, bytes.size());
}

// What a lossless link may lend the engine for a reply.
struct Network::Room {
    static constexpr std::size_t largest = 1_KiB;

    std::byte* reserve(std::size_t size)
    {
        return back.bytes.size() + size <= back.capacity ? storage.data() : nullptr;
    }
    static void copy(std::byte* to, const void* from, std::size_t size)
    {
        copy_bytes(to, from, size);
    }
    void commit(std::size_t size)
    {
        back.bytes.insert(back.bytes.end(), storage.data(), storage.data() + size);
    }

    Wire& back;
    alignas(8) std::array<std::byte, largest> storage{};
};

bool Network::try_serve(const Wire& wire, Bytes bytes)
{
    Peer& peer = receiving_end(wire);
    return peer.link.is_lossless && Engine::may_be_request(bytes) &&
           nodes_[wire.to].engine.try_serve(peer, Room{wires_[wire.to * size() + wire.from]},
                                            bytes);
}

void Network::read(Wire& wire)
{
    if (wire.bytes.empty())
        return;
    Engine& engine = nodes_[wire.to].engine;
    Peer& peer = receiving_end(wire);
    std::array<iovec, iov_limit> storage{};
    const BufferView landing = random_.one_in(2) ? engine.landing(peer, storage) : BufferView{};
    const std::size_t most = std::min(wire.bytes.size(), landing.size ? landing.size : SIZE_MAX);
    const std::size_t size = random_.one_in(2) ? most : 1 + random_.up_to(most - 1);

    const auto end = wire.bytes.begin() + static_cast<std::ptrdiff_t>(size);
    const std::vector<std::byte> bytes(wire.bytes.begin(), end);
    wire.bytes.erase(wire.bytes.begin(), end);

    std::uint64_t announced = peer.count(Counter::messages_received);
    if (landing.size > 0) {
        Cursor{landing}.write(bytes);
        engine.on_landed(peer, size);
    } else if (!try_serve(wire, bytes)) {
        engine.on_bytes(peer, bytes);
    }
    for (; announced < peer.count(Counter::messages_received); ++announced)
        on_arrival(wire.from, wire.to);
}

} // namespace weft::sim
