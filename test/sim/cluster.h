// Members of a group on simulated hosts. In each tick all send what they have, and then all
// receive, so ticks count the rounds of an algorithm.
#pragma once

#include <deque>
#include <map>
#include <set>

#include "coll/collectives.h"
#include "coll/request.h"
#include "sim/random.h"

namespace weft::sim {

class Cluster {
public:
    // Rough links have random traits, cut the stream anywhere, and hold bytes back.
    enum class Links { steady, rough };

    // All have joined when this returns, unless told not to.
    Cluster(std::span<const coll::HostId> hosts, Links links, Random& random, bool joins = true);

    // Every set has the same fingerprint. `error` is set once the join has ended.
    void join(std::size_t rank, std::vector<fi_addr_t> addresses, std::optional<int>& error);
    // Sends any bytes as a message of the group.
    void forge(std::size_t from, std::size_t to, coll::Sequence sequence, unsigned channel,
               Bytes payload, std::uint64_t data);

    std::size_t size() const { return nodes_.size(); }
    coll::Group& group(std::size_t rank)
    {
        return *nodes_[rank].collectives.find(group_id_of(rank));
    }
    Completions& completions(std::size_t rank) { return nodes_[rank].completions; }
    bool is_dead(std::size_t rank) const { return nodes_[rank].is_dead; }

    // Returns whether anything is left to do.
    bool tick();
    // Returns how many ticks that took.
    std::size_t settle();
    void kill(std::size_t rank);

    int start(std::size_t rank, coll::Args args)
    {
        return group(rank).start<coll::Request>(
            [&](coll::Args& blank) { blank = std::move(args); });
    }

    // With all headers, since the join.
    std::size_t bytes_sent_by(std::size_t rank) const { return nodes_[rank].bytes_sent; }
    std::size_t bytes_received_from_afar(coll::HostId host) const;
    // Whether the engine has no record left of any message.
    bool is_clean(std::size_t rank);

private:
    struct End : Peer {
        using Peer::Peer;
        LinkCounters own_counters{};
        std::vector<std::byte> input;
    };

    struct Node final : coll::DataPathOps {
        Node(coll::HostId on, std::size_t budget) : host(on), engine(ready_list, budget, 0)
        {
            engine.report_to(&completions, &completions);
        }
        ~Node();
        Peer* peer_at(fi_addr_t address) override;
        bool try_inject(Peer&, iovec, std::uint64_t, std::uint64_t) override { return false; }
        bool try_send_in_place(Peer&, const SendRequest&) override { return false; }

        coll::HostId host;
        Completions completions;
        ReadyList ready_list;
        Engine engine;
        std::map<std::size_t, End> ends;
        std::set<std::size_t> with_news; // the ends that have input, or a death to notice
        coll::Collectives collectives{engine, *this, host};
        bool is_dead = false;
        std::size_t bytes_sent = 0;
        std::size_t bytes_from_afar = 0;
    };

    static coll::GroupId group_id_of(std::size_t rank)
    {
        return static_cast<coll::GroupId>(7 + rank);
    }

    void connect(std::size_t rank, End& end);
    void send(std::size_t rank, End& end);
    bool receive(Node& node, End& end);

    Links links_;
    Random& random_;
    std::deque<std::vector<std::byte>> forged_;
    std::deque<Node> nodes_;
};

} // namespace weft::sim
