// Which peers a pass over the ready list attends to.
#include "engine/ready_list.h"

#include "support/check.h"

#include <deque>
#include <set>

namespace weft {
namespace {

// Peers whose links have taken nothing for so long that all are stalled.
struct StalledPeers {
    static constexpr std::size_t count = 50;

    StalledPeers()
    {
        for (std::size_t i = 0; i < count; ++i)
            list.add(peers.emplace_back(blocks, counters));
        for (int passes = 0; pass().size() == count; ++passes)
            CHECK_LT(passes, 10'000);
    }

    // Returns those that it attended to. Only the link of `moving` takes anything.
    std::set<const Peer*> pass(const Peer* moving = nullptr)
    {
        std::set<const Peer*> attended;
        list.attend_to_all([&](Peer& peer) {
            attended.insert(&peer);
            return &peer == moving;
        });
        return attended;
    }

    Pool<Outbox::Block> blocks;
    LinkCounters counters{};
    std::deque<Peer> peers;
    ReadyList list;
};

} // namespace

TEST(stalled_peers_take_turns_and_leave_the_short_path_open)
{
    StalledPeers stalled;
    std::set<const Peer*> all;
    for (std::size_t turn = 0; turn < StalledPeers::count; ++turn) {
        std::set<const Peer*> attended = stalled.pass();
        CHECK_EQ(attended.size(), 1);
        CHECK(stalled.list.is_idle() && !stalled.list.empty());
        all.merge(attended);
    }
    CHECK_EQ(all.size(), StalledPeers::count);
}

TEST(a_stalled_peer_that_moves_is_attended_to_in_every_pass_again)
{
    StalledPeers stalled;
    const Peer* peer = &stalled.peers[7];
    stalled.list.retry_stalled();
    CHECK_EQ(stalled.pass(peer).size(), StalledPeers::count);
    for (std::size_t turn = 0; turn < StalledPeers::count; ++turn) {
        const std::set<const Peer*> attended = stalled.pass();
        CHECK(attended.contains(peer));
        CHECK_EQ(attended.size(), 2);
    }
}

TEST(a_stalled_peer_does_not_wait_its_turn_for_urgent_work_or_to_leave)
{
    StalledPeers stalled;
    Peer& peer = stalled.peers[20];
    stalled.list.add_urgent(peer);
    CHECK(stalled.pass().contains(&peer));
    for (Peer& one : stalled.peers)
        stalled.list.remove(one);
    CHECK(stalled.list.empty() && stalled.pass().empty());
}

} // namespace weft
