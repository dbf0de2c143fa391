// Engines joined by simulated links, which connect late, take little at a time, cut the stream at
// any byte, break and are reopened. Nothing happens except in step() and settle().
#pragma once

#include <deque>
#include <functional>
#include <vector>

#include "engine/engine.h"
#include "sim/bulk_reads.h"
#include "sim/shortcut.h"
#include "sim/subflows.h"

namespace weft::sim {

using Rank = std::size_t;

struct Shape {
    std::size_t node_count;
    std::size_t unexpected_max;
    // One link in this many is lossless from the start, or none. A reopened one is less often.
    std::uint64_t lossless_odds = 2;
    // Of a message or an access. The links' limits are in proportion.
    std::size_t largest = 40_KiB;
    Backlog::Limits backlog{.bytes = 64_MiB};
    bool is_striped = false; // on each link that can lose bytes
    std::size_t path_window = 0;
};

struct Node {
    Node(const Shape& shape, std::uint64_t seed);
    ~Node();

    // Whether its application still makes calls, and hears how they end.
    bool is_running() const { return !is_closed && !is_dead; }

    Completions completions;
    std::vector<LinkCounters> counters; // for each peer
    RegionTable regions;
    ReadyList ready_list;
    Engine engine;
    std::deque<Peer> peers; // by rank
    bool is_closed = false;
    bool is_dead = false;
};

// One node's end of the link to another, or to itself.
struct End {
    enum class Stage { detached, awaiting_welcome, attached };

    End(Rank rank, Node& node, Rank toward, std::size_t capacity)
        : rank(rank), node(node), peer(node.peers[toward]), capacity(capacity)
    {}

    // Whether it has, or is about to have, a connection that a reset can break.
    bool can_be_reset() const { return stage != Stage::detached && !is_cut && !link.is_lossless; }
    std::size_t unread() const { return input.size() - input_read; }

    std::size_t index = 0; // among the network's ends
    Rank rank;
    Node& node;
    Peer& peer;
    std::size_t capacity; // of `input`
    End* far = this;

    Stage stage = Stage::detached;
    LinkTraits link;
    bool has_shortcut = false;
    Shortcut shortcut; // the direct path, if this connection has one
    bool had_shortcut = false;
    bool has_bulk_path = false;
    BulkReads bulk_reads;
    std::optional<Subflows> subflows; // between this end and the far one's `input`
    StreamPosition resume_at = 0;     // what the welcome says
    std::vector<std::byte> input;
    std::size_t input_read = 0;
    bool is_cut = false;    // nothing more will reach `input`
    bool is_doomed = false; // no connection will be made again
    std::uint64_t accesses_started = 0;
    std::uint64_t stalled_until = 0;
    StreamPosition transmitted = 0; // as a link that can lose bytes has reported
};

// What has happened so far, by which a test shows that it has met what it is meant to.
struct Events {
    std::uint64_t resumptions = 0;
    std::uint64_t within_headers = 0;
    std::uint64_t within_bodies = 0;
    std::uint64_t bytes_replayed = 0;
    std::uint64_t goodbyes_replayed = 0;
    std::uint64_t made_lossless = 0;
    std::uint64_t welcomes_lost = 0;
    std::uint64_t peers_failed = 0;
    std::uint64_t ranges_read = 0;
    std::uint64_t ranges_failed = 0;
    std::uint64_t loans_released_late = 0;
    std::uint64_t ranges_cut = 0;
    std::uint64_t bytes_striped = 0;
    std::uint64_t receipts = 0;
    std::uint64_t direct_accesses = 0;
    std::uint64_t direct_accesses_recalled = 0;
};

class Network {
public:
    // A few nodes are all joined. Of many, node 0 is joined to each, and some others to each other.
    Network(Random& random, const Shape& shape, Events& events);

    const Shape& shape() const { return shape_; }
    std::size_t size() const { return nodes_.size(); }
    Node& operator[](Rank rank) { return nodes_[rank]; }
    std::deque<End>& ends() { return ends_; }
    End& any_end() { return ends_[random_.below(ends_.size())]; }
    End& end(Rank rank, Rank toward) { return *by_ranks_[rank * size() + toward]; }

    // As the poll set does it: straight into a lossless link, or else through the outbox.
    int submit(End& end, const SendRequest& request);
    int submit(End& end, const RmaRequest& request);

    // Does a little at one end.
    void step();
    // Steps until nothing is left to do. Fails if that does not happen.
    void settle();

    // ---- Faults. Each end notices in its own time, perhaps after reading some more.

    void reset(End& end);
    // Nothing reaches that end, not even a new connection, for so many steps.
    void stall(End& end, std::uint64_t steps) const { end.stalled_until = now_ + steps; }
    // A partition that outlasts both ends' patience.
    void sever(End& end);
    void kill(Rank rank);
    // Calls `strike` when exactly so many more bytes have crossed between nodes, with the end that
    // read the last. What else was on its way to that end is lost, so `strike` must break the link.
    void light_fuse(std::uint64_t bytes, std::function<void(End&)> strike);

    // Told of each message whose header has reached its receiver, in order.
    std::function<void(End&)> on_arrival = [](End&) {};
    std::function<void(End&)> after_step = [](End&) {};
    // May change bytes on their way.
    std::function<void(Rank from, MutableBytes)> tamper;

private:
    void join(Rank one, Rank other);
    bool pause();
    bool try_step(End& end);

    void start_connecting(End& end);
    void give_up(End& end);
    LinkTraits choose_link(const End& end);
    void attach(End& end);
    void count_resumption(const End& end);
    void detach(End& end);
    void cut(End& end);
    void notice_break(End& end);

    void write(End& end);
    void move_stripes(End& end);
    void access_directly(End& end);
    void read_on_path(End& end);
    void read(End& end);
    void hand_over(End& end, Bytes bytes, BufferView destination);

    Random& random_;
    Shape shape_;
    Events& events_;
    std::deque<End> ends_; // Engines halt their paths as they end.
    std::deque<Node> nodes_;
    std::vector<End*> by_ranks_;
    std::uint64_t now_ = 0;
    std::uint64_t fuse_ = UINT64_MAX;
    std::function<void(End&)> strike_;
};

} // namespace weft::sim
