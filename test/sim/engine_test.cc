// Messages over simulated links that do not break.
#include "sim/job.h"
#include "sim/seeds.h"

namespace weft::sim {
namespace {

Events events;

TEST(the_engine_matches_as_the_model_does)
{
    for_each_seed(200, [](Random& random) {
        Job job{random, {1 + random.below(4), random.up_to(4_MiB)}, events};
        job.run(300, 0);
        job.finish();
    });
}

// Returns how many messages were lost for want of room.
std::size_t close_amid_traffic(Random& random)
{
    const bool has_room = random.one_in(2);
    Job job{random, {2 + random.below(3), has_room ? 256_MiB : random.up_to(64_KiB)}, events};
    job.run(300, 0);
    job.close(0);
    if (random.one_in(2))
        job.close(1);
    job.run(300, 0);
    job.finish();

    if (has_room)
        CHECK_EQ(job.messages.lost_to_closing(), 0);
    return job.messages.lost_to_closing();
}

TEST(closing_delivers_all_that_the_receiver_has_room_for)
{
    std::size_t lost_without_room = 0;
    const bool ran_all = for_each_seed(
        100, [&](Random& random) { lost_without_room += close_amid_traffic(random); });
    CHECK(lost_without_room > 0 || !ran_all);
}

// With this seed, an earlier message is still arriving when a lost one is claimed and discarded.
TEST(discarding_a_message_that_closing_has_lost_completes_in_order)
{
    Random random{242752475};
    CHECK_GT(close_amid_traffic(random), 0);
}

TEST(unexpected_payload_stays_within_the_budget)
{
    for_each_seed(40, [](Random& random) {
        Job job{random, {4, random.up_to(1_MiB)}, events};
        for (unsigned count = 0; count < 300; ++count) {
            End& end = job.network.end(1 + random.below(3), 0);
            job.messages.send(end, random.up_to(job.network.shape().largest));
            if (random.one_in(10))
                job.network.settle();
        }
        job.finish();
    });
}

TEST(a_garbled_stream_fails_that_peer_alone)
{
    std::size_t failures = 0;
    const bool ran_all = for_each_seed(300, [&](Random& random) {
        ByteVector payload(20_KiB, std::byte{7});
        ByteVector sink(payload.size());
        Network network{random, {3, 1_MiB}, events};
        network.tamper = [&](Rank from, MutableBytes bytes) {
            if (from == 1 && !bytes.empty() && random.one_in(4))
                bytes[random.up_to(bytes.size() - 1)] ^= std::byte{1} << random.below(8);
        };
        const auto exchange = [&](Rank from, Rank to, std::size_t size) {
            const iovec out{payload.data(), size};
            const iovec in{sink.data(), sink.size()};
            Node& receiver = network[to];
            receiver.engine.receiver().post(
                {{{&in, 1}, in.iov_len}, {0, ~0ULL, &receiver.peers[from]}, FI_TAGGED, nullptr});
            network.submit(network.end(from, to),
                           SendRequest{{{&out, 1}, size}, 0, 0, FI_TAGGED, nullptr});
            network.settle();
        };
        for (unsigned count = 0; count < 20; ++count) {
            exchange(1, 0, random.up_to(payload.size()));
            exchange(0, 1, random.up_to(payload.size()));
        }
        failures += network[0].peers[1].error == FI_EIO ? 1 : 0;

        std::fill(sink.begin(), sink.end(), std::byte{0});
        exchange(2, 0, payload.size());
        CHECK(sink == payload);
    });
    CHECK(failures > 0 || !ran_all);
}

} // namespace
} // namespace weft::sim
