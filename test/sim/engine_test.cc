// Messages over simulated links.
#include <cstdlib>

#include "sim/application.h"
#include "sim/seeds.h"

namespace weft::sim {
namespace {

void run_traffic(Random& random, Network& network, Application& application)
{
    const std::uint64_t steps_per_call = 1 + random.up_to(64);
    for (unsigned call = 0; call < 300; ++call) {
        application.act(random.below(network.size()));
        for (std::uint64_t step = random.below(steps_per_call); step > 0; --step) {
            network.step();
            application.check_completions();
        }
    }
}

void check_nothing_is_left(Node& node)
{
    CHECK_EQ(node.engine.sender().records_in_use(), 0);
    CHECK_EQ(node.engine.receiver().records_in_use(), 0);
    CHECK(!node.engine.sender().has_rendezvous());
    const Budget& budget = node.engine.receiver().budget();
    std::size_t granted = 0;
    for (const Peer& peer : node.peers) {
        granted += peer.allowance.remaining;
        CHECK_LE(peer.outbox.end() - peer.outbox.released(), peer.link.is_lossless ? 0 : 8_KiB);
    }
    CHECK_EQ(budget.free() + granted, budget.total());
}

TEST(the_engine_matches_as_the_model_does)
{
    for_each_seed(600, [](Random& random) {
        Network network{random, 1 + random.below(4), random.up_to(4_MiB)};
        Application application{random, network};
        run_traffic(random, network, application);
        application.finish();
        for (Rank rank = 0; rank < network.size(); ++rank)
            check_nothing_is_left(network[rank]);
    });
}

TEST(closing_delivers_all_that_the_receiver_has_room_for)
{
    std::size_t lost_without_room = 0;
    for_each_seed(300, [&](Random& random) {
        const bool has_room = random.one_in(2);
        Network network{random, 2 + random.below(3), has_room ? 256_MiB : random.up_to(64_KiB)};
        Application application{random, network};
        run_traffic(random, network, application);
        application.close(0);
        if (random.one_in(2))
            application.close(1);
        run_traffic(random, network, application);
        application.finish();

        for (const Peer& peer : network[0].peers)
            CHECK(peer.state != PeerState::open || peer.said_goodbye);
        if (has_room)
            CHECK_EQ(application.lost_messages(), 0);
        lost_without_room += application.lost_messages();
    });
    CHECK(lost_without_room > 0 || std::getenv("WEFT_TEST_SEED"));
}

TEST(unexpected_payload_stays_within_the_budget)
{
    for_each_seed(100, [](Random& random) {
        const std::size_t budget = random.up_to(1_MiB);
        Network network{random, 4, budget};
        Application application{random, network};
        for (unsigned count = 0; count < 300; ++count) {
            application.send(1 + random.below(3), 0);
            if (random.one_in(10))
                network.settle();
        }
        network.settle();

        // Whatever is not still on offer has reached a receiver that has posted nothing.
        std::size_t held = 0;
        for (Rank rank = 1; rank < network.size(); ++rank) {
            held += network[rank].counters[0][Counter::bytes_sent];
            network[rank].peers[0].offered.for_each(
                [&](const Send& send) { held -= send.payload.size(); });
        }
        CHECK_LE(held, budget + application.exempt_bytes());
        application.finish();
    });
}

TEST(a_garbled_stream_fails_that_peer_alone)
{
    std::size_t failures = 0;
    for_each_seed(600, [&](Random& random) {
        Network network{random, 3, 1_MiB};
        network.tamper = [&](Rank from, MutableBytes bytes) {
            if (from == 1 && !bytes.empty() && random.one_in(4))
                bytes[random.up_to(bytes.size() - 1)] ^= std::byte{1} << random.below(8);
        };
        std::vector<std::byte> payload(20_KiB, std::byte{7});
        std::vector<std::byte> sink(payload.size());
        const auto exchange = [&](Rank from, Rank to, std::size_t size) {
            const iovec out{payload.data(), size};
            const iovec in{sink.data(), sink.size()};
            Node& receiver = network[to];
            receiver.engine.receiver().post(
                {{{&in, 1}, in.iov_len}, {0, ~0ULL, &receiver.peers[from]}, FI_TAGGED, nullptr});
            network[from].engine.dispatcher().submit(
                network[from].peers[to], SendRequest{{{&out, 1}, size}, 0, 0, FI_TAGGED, nullptr});
            network.settle();
        };
        for (unsigned count = 0; count < 20; ++count) {
            exchange(1, 0, random.up_to(payload.size()));
            exchange(0, 1, random.up_to(payload.size()));
        }
        const Peer& garbled = network[0].peers[1];
        if (garbled.state == PeerState::failed) {
            CHECK_EQ(garbled.error, FI_EIO);
            ++failures;
        }

        std::fill(sink.begin(), sink.end(), std::byte{0});
        exchange(2, 0, payload.size());
        CHECK(sink == payload);
    });
    CHECK(failures > 0 || std::getenv("WEFT_TEST_SEED"));
}

} // namespace
} // namespace weft::sim
