// RMA and atomics over simulated links that do not break.
#include "sim/job.h"
#include "sim/seeds.h"

namespace weft::sim {
namespace {

Events access_events;

TEST(accesses_do_what_a_plain_copy_would_until_their_region_closes)
{
    std::size_t cut_short = 0;
    const bool ran_all = for_each_seed(100, [&](Random& random) {
        Job job{random, {1 + random.below(3), 1_MiB}, access_events};
        job.run(100, 100);
        job.finish();
        cut_short += job.accesses.cut_short();
    });
    CHECK((cut_short > 0 && access_events.direct_accesses > 0) || !ran_all);
}

// Every buffer is an allocation of its own, so under ASan any stray byte ends this test.
TEST(garbled_accesses_and_replies_stay_within_their_memory)
{
    std::size_t failures = 0;
    const bool ran_all = for_each_seed(200, [&](Random& random) {
        Network network{random, {2, 1_MiB}, access_events};
        network.tamper = [&](Rank, MutableBytes bytes) {
            if (!bytes.empty() && random.one_in(8))
                bytes[random.below(std::min<std::size_t>(bytes.size(), 80))] ^= std::byte{1}
                                                                                << random.below(8);
        };
        Accesses accesses{random, network};
        for (unsigned call = 0; call < 30; ++call) {
            accesses.start(network.any_end());
            network.settle();
        }
        for (End& end : network.ends()) {
            failures += end.peer.error == FI_EIO ? 1 : 0;
            end.node.engine.on_dead(end.peer, FI_ECONNRESET, "the test is over");
        }
        for (Rank rank = 0; rank < network.size(); ++rank) {
            Completions& completions = network[rank].completions;
            while (completions.unread() > 0 || completions.has_failure()) {
                const std::optional<Failure> failure = completions.pop_failure();
                const fi_cq_tagged_entry entry = failure ? failure->entry : completions.pop().entry;
                if (entry.op_context) // Garbling can make up completion data.
                    Accesses::end_once(entry);
            }
            CHECK(!network[rank].engine.expects_input());
        }
        accesses.check_all_have_ended();
    });
    CHECK(failures > 0 || !ran_all);
}

TEST(a_peer_that_asks_for_replies_and_takes_none_is_cut_off)
{
    for (const std::size_t size : {std::size_t{0}, snapshot_max, snapshot_max + 1}) {
        Random random{0};
        Network network{random, {2, 1_MiB}, access_events};
        Node& node = network[0];
        Peer& greedy = node.peers[1];
        node.engine.on_connected(greedy, {.chunk_size = 1_MiB}, node.counters[1]);
        ByteVector memory(size);
        const iovec piece{memory.data(), size};
        Region region{{{&piece, 1}, size}, 0, FI_REMOTE_READ};
        node.regions.add(1, region);

        for (std::uint32_t id = 0; !greedy.has_ended(); ++id) {
            CHECK_LE(greedy.outbox.unsent(), 16_MiB);
            CHECK_LE(node.engine.target().records_in_use(), 1024);
            node.engine.on_bytes(greedy, bytes_of(ReadFrame{{FrameType::read}, {0, size, 1}, id}));
        }
        CHECK_EQ(greedy.error, FI_EIO);
        CHECK_EQ(node.engine.target().records_in_use(), 0);
    }
}

} // namespace
} // namespace weft::sim
