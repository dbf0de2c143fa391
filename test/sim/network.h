// Engines joined by simulated links, which connect late, take little at a time, and cut the stream
// at any byte. Nothing happens except in step().
#pragma once

#include <deque>
#include <functional>
#include <vector>

#include "engine/engine.h"
#include "sim/random.h"

namespace weft::sim {

using Rank = std::size_t;

struct Node {
    Node(std::size_t node_count, std::size_t unexpected_max, std::uint64_t seed);
    ~Node();

    Completions completions;
    std::vector<LinkCounters> counters; // for each peer
    RegionTable regions;
    Engine engine;
    std::deque<Peer> peers; // by rank
};

class Network {
public:
    Network(Random& random, std::size_t node_count, std::size_t unexpected_max);

    std::size_t size() const { return nodes_.size(); }
    Node& operator[](Rank rank) { return nodes_[rank]; }

    // Does a little on one link.
    void step();
    // Steps until nothing is left to do. Fails if that does not happen.
    void settle();

    // Told of each message whose header has reached its receiver, in order.
    std::function<void(Rank from, Rank to)> on_arrival = [](Rank, Rank) {};
    // May change bytes on their way.
    std::function<void(Rank from, MutableBytes)> tamper = [](Rank, MutableBytes) {};

private:
    struct Wire {
        Rank from;
        Rank to;
        std::size_t capacity;
        std::deque<std::byte> bytes{};
    };

    struct Room;

    Peer& sending_end(const Wire& wire) { return nodes_[wire.from].peers[wire.to]; }
    Peer& receiving_end(const Wire& wire) { return nodes_[wire.to].peers[wire.from]; }
    bool has_work(const Wire& wire);
    void step(Wire& wire);
    void connect(const Wire& wire);
    bool try_serve(const Wire& wire, Bytes bytes);
    void write(Wire& wire);
    void read(Wire& wire);

    Random& random_;
    std::deque<Node> nodes_;
    std::vector<Wire> wires_;
};

} // namespace weft::sim
